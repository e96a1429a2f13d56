"""Grouping tracks and choosing the labelled person, on made-up tracks with an embedding for each person."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from faceshard.pipeline.annotate.people.group import Photos
from faceshard.pipeline.annotate.people.identify import enter
from faceshard.pipeline.annotate.people.looks import Look, unit
from faceshard.workers.annotate.cast import Pick
from faceshard.workers.annotate.faces import Placed, pair_faces
from faceshard.workers.annotate.pairs import WHOLE, by_frame

LEFT, MIDDLE, RIGHT = 100, 320, 540
THRESHOLD = 0.5
ANN, BOB, CY, OTHER = np.eye(4, dtype=np.float32)
UNCLEAR = np.empty(0, np.float32)


def near(look, distance):
    """An embedding at this distance from `look`, in units of the threshold."""
    cosine = 1 - distance * (1 - THRESHOLD)
    return np.float32(cosine) * look + np.float32((1 - cosine**2) ** 0.5) * OTHER


def look_of(number, first, end, x, size, embedding, motion=5.0, solid=None):
    boxes = np.tile(np.float32([x - size / 2, 100, x + size / 2, 100 + size]), (end - first, 1))
    return Look(
        number, np.arange(first, end), boxes, np.array(solid or (first, end - 1)), embedding, 1.5, motion
    )


def labelled(*tracks, persons=(None,), told=None, gallery=None, people=True):
    """A track has `look_of`'s arguments. Return each labelled person's track numbers, and the doubts."""
    looks = [look_of(number, *track) for number, track in enumerate(tracks)]
    photos = gallery and Photos([name for name, _ in gallery], np.array([each for _, each in gallery]))
    entries, unjudged = enter(looks, THRESHOLD, photos, (), same_content=False)
    cast = (
        *(each.appearance._replace(identity=each.identity or f"p{n}") for n, each in enumerate(entries)),
        unjudged,
    )
    frames, numbers = np.array(sorted((frame, look.track) for look in looks for frame in look.frames)).T
    faces = Placed(frames, np.array([look.boxes[0] for look in looks], float)[numbers])
    labels = Placed(np.full(len(persons), WHOLE), np.full((len(persons), 4), np.nan))
    pairs, doubts = pair_faces(
        faces,
        frames / 25,
        numbers,
        cast if people else None,
        labels,
        np.array(persons, object),
        told or {},
        (640, 480),
    )
    assert len(set(pairs.targets)) == len(pairs.targets), "a face has two people's labels"
    assert len({*zip(pairs.labels, frames[pairs.targets], strict=True)}) == len(pairs.targets), (
        "a label has two faces"
    )
    return [
        sorted({*numbers[pairs.targets[pairs.labels == n]].tolist()}) for n in range(len(persons))
    ], doubts


def test_the_main_subject_is_followed_across_gaps_and_cuts():
    shots = (0, 30, LEFT, 80, ANN), (30, 60, RIGHT, 200, near(ANN, 0.6)), (90, 120, MIDDLE, 60, ANN)
    assert labelled(*shots, (0, 20, RIGHT, 40, BOB)) == ([[0, 1, 2]], [])


def test_many_short_tracks_outweigh_a_bystanders_long_one():
    pieces = [(start, start + 20, LEFT, 150, ANN) for start in range(0, 200, 25)]
    assert labelled((0, 200, RIGHT, 40, BOB), *pieces) == ([list(range(1, 9))], [])


def test_a_large_face_that_is_seen_briefly_is_not_the_main_subject():
    assert labelled((0, 20, MIDDLE, 360, BOB), (20, 100, MIDDLE, 70, ANN)) == ([[1]], [])


@pytest.mark.parametrize("poster", [BOB, ANN])
def test_a_poster_is_not_the_main_subject_and_takes_no_close_up(poster):
    tracks = (0, 60, LEFT, 190, poster, 0.2), (0, 60, RIGHT, 80, ANN), (60, 90, LEFT, 190, ANN)
    assert labelled(*tracks) == ([[1, 2]], [])
    assert labelled(*tracks, persons=("ann",), gallery=[("ann", ANN)]) == ([[1, 2]], [])


def test_a_name_that_fits_only_a_poster_labels_no_face():
    speaker, named = (0, 60, RIGHT, 80, near(ANN, 1.2)), {"persons": ("ann",), "gallery": [("ann", ANN)]}
    doubt = "only a picture was recognised as ann, so those labels reached no face"
    assert labelled((0, 60, LEFT, 190, ANN, 0.1), speaker, **named) == ([[]], [doubt])
    doubt = "the face on the left at 0:00 (track 0) got the labels, but may be a picture"
    assert labelled((0, 60, LEFT, 190, ANN, 0.5), speaker, **named) == ([[0]], [doubt])
    assert labelled((0, 60, LEFT, 190, ANN, 0.1), **named) == ([[0]], [])


def test_a_person_who_has_only_short_tracks_takes_no_stray_by_way_of_a_mixture():
    steps = [(4 * n, 4 * n + 4, MIDDLE, 80, near(BOB, distance)) for n, distance in enumerate((1.3, 0.7))]
    pieces = [(start, start + 12, MIDDLE, 80, near(BOB, 0.2 * (start < 20))) for start in range(8, 80, 12)]
    assert labelled(*steps, *pieces)[0] == [list(range(1, 8))]


def test_a_calm_person_is_no_picture_beside_a_real_one():
    tracks = (0, 60, LEFT, 80, ANN), (0, 60, MIDDLE, 150, CY, 0.1), (0, 60, RIGHT, 80, BOB, 0.5)
    assert labelled(*tracks, persons=("left", "right"))[0] == [[0], [2]]


def test_a_face_that_may_only_be_calm_is_passed_over_with_a_doubt():
    doubt = "the face on the left at 0:00 (track 0) hardly moves, and was taken for a picture"
    assert labelled((0, 60, LEFT, 190, BOB, 0.5), (0, 60, RIGHT, 80, ANN)) == ([[1]], [doubt])
    doubt = "the face on the left at 0:00 (track 0) got the labels, but may be a picture"
    assert labelled((0, 60, LEFT, 190, BOB, 1.1), (0, 60, RIGHT, 80, ANN)) == ([[0]], [doubt])


@pytest.mark.parametrize("look", [BOB, ANN])
def test_one_who_stays_does_not_inherit(look):
    (chosen,), _ = labelled((0, 100, LEFT, 120, ANN), (80, 110, RIGHT, 60, look), (130, 160, RIGHT, 60, look))
    assert chosen == [0]


@pytest.mark.parametrize(
    ("second", "chosen", "doubt"),
    [
        (BOB, [0], None),
        (near(ANN, 1.2), [0], "has no labels, but looks much like the labelled person"),
        (near(ANN, 0.95), [0, 1], "got the labels, but may be someone else"),
        (UNCLEAR, [0], "has no labels, because it is too unclear to recognise"),
    ],
)
def test_who_follows_in_the_same_place_inherits_only_by_a_match(second, chosen, doubt):
    doubts = [f"the face in the middle at 0:04 (track 1) {doubt}"] * bool(doubt)
    assert labelled((0, 100, MIDDLE, 100, ANN), (100, 130, MIDDLE, 100, second)) == ([chosen], doubts)


def test_unclear_tracks_are_never_one_person():
    chosen, (doubt,) = labelled((0, 100, MIDDLE, 100, UNCLEAR), (100, 130, MIDDLE, 100, UNCLEAR))
    assert (chosen, "too unclear to compare" in doubt) == ([[0]], True)


def test_a_dissolve_joins_two_shots_of_one_person_but_twins_stay_two():
    fading = (0, 60, LEFT, 80, ANN, 5, (0, 42)), (40, 100, RIGHT, 80, ANN, 5, (57, 99))
    assert labelled(*fading) == ([[0, 1]], [])
    assert len(labelled(*(track[:5] for track in fading))[0][0]) == 1


def test_the_faint_start_of_a_close_up_is_no_rival_for_it():
    tracks = (
        (0, 40, RIGHT, 80, ANN),
        (34, 40, MIDDLE, 160, near(ANN, 0.3)),
        (40, 70, MIDDLE, 160, near(ANN, 0.1)),
    )
    assert labelled(*tracks) == ([[0, 2]], [])


def test_the_mixture_in_a_dissolve_is_nobody():
    tracks = (0, 90, MIDDLE, 80, ANN), (90, 96, MIDDLE, 80, unit(1.1 * ANN + BOB)), (96, 120, MIDDLE, 80, BOB)
    assert labelled(*tracks) == ([[0]], [])


@pytest.mark.parametrize(
    ("distance", "before", "expected"), [(0.8, BOB, [2]), (0.3, BOB, [1, 2]), (0.8, ANN, [0, 1, 2])]
)
def test_a_short_track_between_two_people_must_fit_its_own_well(distance, before, expected):
    blend = 30, 33, MIDDLE, 80, near(ANN, distance)
    assert labelled((0, 30, MIDDLE, 80, before), blend, (33, 150, MIDDLE, 80, ANN))[0] == [expected]


def test_the_mixtures_in_a_dissolve_do_not_chain_two_people():
    other = near(ANN, 1.2)
    mixtures = [(60 + 4 * n, 64 + 4 * n, MIDDLE, 80, unit(ANN * (5 - n) + other * (n + 1))) for n in range(5)]
    (chosen,), _ = labelled((0, 60, MIDDLE, 80, ANN), *mixtures, (80, 105, MIDDLE, 80, other))
    assert chosen[0] == 0
    assert max(chosen) < 4


def test_without_people_several_tracks_get_labels_only_as_told():
    tracks = (0, 60, LEFT, 80, ANN), (60, 90, LEFT, 80, ANN)
    doubt = "it has 2 tracks and people are not recognised, so none got the labels"
    assert labelled(*tracks, people=False) == ([[]], [doubt])
    assert labelled(tracks[0], people=False) == ([[0]], [])
    for choice, expected in (("main", [0]), ("any", [0, 1]), (Pick((1,)), [1])):
        assert labelled(*tracks, people=False, told={None: choice}) == ([expected], [])


def test_a_presenter_who_is_only_seen_alone_is_neither_left_nor_right():
    tracks = (0, 90, MIDDLE - 9, 200, CY), (90, 120, LEFT, 80, ANN), (90, 120, RIGHT, 80, BOB)
    assert labelled(*tracks, persons=("left", "right"))[0] == [[1], [2]]
    assert labelled(tracks[0], persons=("left", "right"))[0] == [[], []]


def test_settling_one_side_leaves_the_other_person_to_the_other():
    tracks = (0, 50, LEFT, 80, ANN), (0, 50, RIGHT, 80, BOB)
    assert labelled(*tracks, persons=("left", "right"), told={"left": Pick((1,))}) == ([[1], [0]], [])


def test_people_who_swap_seats_keep_their_labels():
    tracks = (
        (0, 50, LEFT, 80, ANN),
        (0, 50, RIGHT, 80, BOB),
        (50, 70, LEFT, 80, BOB),
        (50, 70, RIGHT, 80, ANN),
    )
    chosen, (doubt,) = labelled(*tracks, persons=("left", "right"))
    assert (chosen, "change sides" in doubt) == ([[0, 3], [1, 2]], True)
    assert labelled(*tracks, persons=("left", "right"), told={None: "main"}) == (chosen, [])
    gallery = [("ann", ANN), ("bob", BOB), ("cy", CY)]
    absent = "nobody was recognised as cy, so those labels reached no face"
    assert labelled(*tracks, persons=("bob", "ann", "cy"), gallery=gallery) == (
        [[1, 2], [0, 3], []],
        [absent],
    )


def test_gallery_photos_settle_a_wrong_merge_and_a_missed_one():
    alike, unlike = ([(0, 50, LEFT, 80, ANN), (50, 70, LEFT, 80, near(ANN, each))] for each in (0.7, 1.3))
    assert (labelled(*alike)[0], labelled(*unlike)[0]) == ([[0, 1]], [[0]])
    assert labelled(*alike, gallery=[("ann", ANN), ("bob", near(ANN, 0.8))]) == ([[0]], [])
    assert labelled(*unlike, gallery=[("ann", ANN), ("ann", near(ANN, 1.4))]) == ([[0, 1]], [])


def test_one_folder_of_crops_is_not_two_people():
    placed = Placed(np.zeros(2, int), np.full((2, 4), np.nan))
    crop, sides = placed.take(slice(1)), np.array(["left", "right"], object)
    pairs, doubts = pair_faces(crop, np.zeros(1), crop.frames, None, placed, sides, {}, (112, 112))
    assert (len(pairs.targets), len(doubts)) == (0, 1)


@pytest.mark.parametrize("look", [BOB, ANN])
def test_left_and_right_keep_their_own(look):
    tracks = (
        (0, 40, LEFT, 80, ANN),
        (0, 60, RIGHT, 90, look),
        (80, 120, RIGHT, 90, look),
        (100, 120, LEFT, 80, ANN),
    )
    assert labelled(*tracks, persons=("left", "right")) == ([[0, 3], [1, 2]], [])


def test_a_close_up_goes_by_looks_and_to_nobody_if_both_look_alike():
    both = [(0, 50, LEFT, 80, ANN), (0, 50, RIGHT, 80, BOB)]
    assert labelled(*both, (50, 70, LEFT, 200, BOB), persons=("left", "right"))[0] == [[0], [1, 2]]
    both[1] = (0, 50, RIGHT, 80, ANN)
    chosen, (doubt,) = labelled(*both, (50, 70, MIDDLE, 100, ANN), persons=("left", "right"))
    assert (chosen, "(track 2) has no labels" in doubt) == ([[0], [1]], True)


def test_one_person_is_not_both_left_and_right():
    chosen, doubts = labelled((0, 50, RIGHT, 80, ANN), persons=("left", "right"))
    assert (chosen, len(doubts)) == ([[], [0]], 1)


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        *[("main", [1]), ("left", [0, 3]), ("right", [2]), ("largest", [2]), ("any", [1, 2]), ("nobody", [])],
        *[(Pick((3,)), [0, 3]), (Pick((0, 2), whole=False), [0, 2])],
    ],
)
def test_the_user_settles_a_doubt(choice, expected):
    tracks = (0, 40, LEFT, 80, ANN), (0, 90, MIDDLE, 85, BOB), (0, 30, RIGHT, 99, CY), (60, 90, LEFT, 80, ANN)
    doubt = (
        "the main subject may be the person in the middle at 0:00 (track 1), who got the labels, or the "
        "person on the left at 0:00 (track 0)"
    )
    assert labelled(*tracks) == ([[1]], [doubt])
    assert labelled(*tracks, told={None: choice}) == ([expected], [])


_TRACK = st.tuples(
    st.integers(0, 60), st.integers(1, 30), st.integers(50, 590), st.integers(30, 150), st.integers(0, 3)
)


@given(
    st.lists(_TRACK, min_size=1, max_size=8), st.sampled_from([(None,), ("left", "right"), (None, "left")])
)
def test_a_persons_tracks_never_differ_in_looks_or_overlap_for_long(drawn, persons):
    tracks = [
        (first, first + length, x, size, (ANN, BOB, CY, UNCLEAR)[who])
        for first, length, x, size, who in drawn
    ]
    for chosen in labelled(*tracks, persons=persons)[0]:
        assert len(chosen) < 2 or {drawn[number][4] for number in chosen} in ({0}, {1}, {2})
        spans = sorted(tracks[number][:2] for number in chosen)
        assert all(
            spans[n][1] - spans[n + 1][0] <= 8 and spans[n][1] < spans[n + 1][1]
            for n in range(len(spans) - 1)
        )


def test_a_face_that_is_half_outside_the_picture_yields_to_a_whole_one_but_a_close_up_does_not():
    assert labelled((0, 1, MIDDLE, 100, ANN), (0, 1, 640, 300, BOB)) == ([[0]], [])
    assert labelled((0, 1, 40, 80, ANN), (0, 1, MIDDLE, 460, BOB)) == ([[1]], [])


@pytest.mark.parametrize("look", [BOB, ANN])
def test_hundreds_of_tracks_keep_their_person(look):
    tracks = [
        (4 * turn, 4 * turn + 2, *seat)
        for turn in range(150)
        for seat in ((LEFT, 120, ANN), (RIGHT, 60, look))
    ]
    assert labelled(*tracks, persons=("left", "right"))[0] == [list(range(0, 300, 2)), list(range(1, 300, 2))]


def test_a_box_may_be_shares_of_the_picture_and_one_that_holds_no_face_is_reported():
    faces = Placed(np.zeros(2, int), np.array([(0, 0, 200, 200), (320, 0, 384, 48)], float))
    for box, targets, doubts in (((0.5, 0, 0.6, 0.1), [1], 0), ((50, 0, 60, 10), [], 1)):
        labels = Placed(np.zeros(1, int), np.array([box], float))
        pairs, found = pair_faces(
            faces, np.zeros(2), np.arange(2), None, labels, np.full(1, None), {}, (640, 480)
        )
        assert (pairs.targets.tolist(), len(found)) == (targets, doubts)


def test_a_box_picks_its_face_and_a_missed_neighbour_takes_none():
    faces = Placed(np.zeros(2, int), np.array([(0, 0, 200, 200), (300, 0, 350, 50)], float))
    boxes = np.array([(295, 0, 360, 60), (320, 0, 380, 50), (500, 500, 550, 550)], float)
    pairs, _ = pair_faces(
        faces,
        np.zeros(2),
        np.arange(2),
        None,
        Placed(np.zeros(3, int), boxes),
        np.full(3, None),
        {},
        (640, 480),
    )
    assert (pairs.targets.tolist(), pairs.labels.tolist()) == ([1], [0])


@given(st.lists(st.integers(0, 9)).map(sorted), st.lists(st.integers(-1, 9) | st.just(WHOLE)))
def test_pairs_by_frame_are_those_of_a_plain_join(targets, labels):
    pairs = by_frame(np.array(targets, int), np.array(labels, int))
    expected = [
        (t, n) for n, label in enumerate(labels) for t, frame in enumerate(targets) if label in (frame, WHOLE)
    ]
    assert list(zip(pairs.targets, pairs.labels, strict=True)) == expected
