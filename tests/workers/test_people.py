"""Choosing the labelled person, on tracks that are made up, with a colour for each person."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from faceshard.workers.annotate.faces import Placed, pair_faces
from faceshard.workers.annotate.pairs import WHOLE, by_frame

LEFT, MIDDLE, RIGHT = 100, 320, 540
RED, BLUE, GREEN = (
    cv2.imencode(".png", np.full((32, 32, 3), colour, np.uint8))[1].tobytes()
    for colour in ((90, 90, 170), (170, 110, 90), (90, 150, 90))
)


def labelled(*tracks, persons=(None,), told=None, one_track=False):
    """A track is (first frame, end, x, size, look). Returns each person's track numbers, and the doubts."""
    faces = sorted(
        (frame, number) for number, (first, end, *_) in enumerate(tracks) for frame in range(first, end)
    )
    frames, numbers = np.array(faces).T
    boxes = np.array([(x - size / 2, 100, x + size / 2, 100 + size) for _, _, x, size, _ in tracks])[numbers]
    labels = Placed(np.full(len(persons), WHOLE), np.full((len(persons), 4), np.nan))
    pairs, doubts = pair_faces(
        Placed(frames, boxes),
        numbers * (not one_track),
        lambda rows: [tracks[numbers[row]][4] for row in rows],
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
    shots = (0, 30, LEFT, 80, RED), (30, 60, RIGHT, 200, RED), (90, 120, MIDDLE, 60, RED)
    assert labelled(*shots, (0, 20, RIGHT, 40, BLUE)) == ([[0, 1, 2]], [])


def test_many_short_tracks_outweigh_a_bystanders_long_one():
    pieces = [(start, start + 20, LEFT, 150, RED) for start in range(0, 200, 25)]
    assert labelled((0, 200, RIGHT, 40, BLUE), *pieces) == ([list(range(1, 9))], [])


@pytest.mark.parametrize("look", [BLUE, RED])
def test_one_who_stays_does_not_inherit(look):
    (chosen,), _ = labelled((0, 100, LEFT, 120, RED), (80, 110, RIGHT, 60, look), (130, 160, RIGHT, 60, look))
    assert chosen == [0]


def test_a_newcomer_in_the_same_place_does_not_inherit():
    chosen, doubts = labelled((0, 100, MIDDLE, 100, RED), (100, 130, MIDDLE, 100, BLUE))
    assert (chosen, doubts) == ([[0]], ["track 1 was taken for someone other than track 0"])


@given(st.integers(1, 150), st.integers(0, 9), st.integers(1, 150))
def test_nor_does_one_whom_the_track_ran_on_to(length, gap, shorter):
    first, second = (
        (0, length + shorter, MIDDLE, 100, RED),
        (length + shorter + gap, length + 2 * shorter + gap),
    )
    assert labelled(first, (*second, MIDDLE, 100, BLUE), one_track=True)[0] == [[0]]
    assert labelled(first, (*second, MIDDLE, 100, RED), one_track=True) == ([[0, 1]], [])


def test_a_track_is_taken_up_again_after_an_intruder_and_the_user_can_have_it_whole():
    shots = (0, 100, MIDDLE, 100, RED), (100, 170, MIDDLE, 100, BLUE), (170, 300, MIDDLE, 100, RED)
    chosen, (doubt,) = labelled(*shots, one_track=True)
    assert (chosen, doubt.startswith("track 0 from frame 100 was taken for someone other")) == (
        [[0, 2]],
        True,
    )
    assert labelled(*shots, one_track=True, told={None: (0,)}) == ([[0, 1, 2]], [])


def test_a_presenter_who_is_only_seen_alone_is_neither_left_nor_right():
    tracks = (0, 90, MIDDLE - 9, 200, GREEN), (90, 120, LEFT, 80, RED), (90, 120, RIGHT, 80, BLUE)
    assert labelled(*tracks, persons=("left", "right"))[0] == [[1], [2]]
    assert labelled(tracks[0], persons=("left", "right"))[0] == [[], []]


def test_settling_one_side_leaves_the_other_person_to_the_other():
    tracks = (0, 50, LEFT, 80, RED), (0, 50, RIGHT, 80, BLUE)
    assert labelled(*tracks, persons=("left", "right"), told={"left": (1,)}) == ([[1], [0]], [])


def test_one_folder_of_crops_is_not_two_people():
    placed = Placed(np.zeros(2, int), np.full((2, 4), np.nan))
    crop = Placed(placed.frames[:1], placed.boxes[:1])
    pairs, doubts = pair_faces(
        crop, crop.frames, None, placed, np.array(["left", "right"], object), {}, (112, 112)
    )
    assert (len(pairs.targets), len(doubts)) == (0, 1)


@pytest.mark.parametrize("look", [BLUE, RED])
def test_left_and_right_keep_their_own(look):
    tracks = (
        (0, 40, LEFT, 80, RED),
        (0, 60, RIGHT, 90, look),
        (80, 120, RIGHT, 90, look),
        (100, 120, LEFT, 80, RED),
    )
    assert labelled(*tracks, persons=("left", "right")) == ([[0, 3], [1, 2]], [])


def test_a_close_up_goes_by_looks_and_to_nobody_if_both_look_alike():
    both = [(0, 50, LEFT, 80, RED), (0, 50, RIGHT, 80, BLUE)]
    assert labelled(*both, (50, 70, LEFT, 200, BLUE), persons=("left", "right"))[0] == [[0], [1, 2]]
    both[1] = (0, 50, RIGHT, 80, RED)
    chosen, doubts = labelled(*both, (50, 70, MIDDLE, 100, RED), persons=("left", "right"))
    assert (chosen, doubts) == ([[0], [1]], ["track 2 could be either of two people, and has no labels"])


def test_one_person_is_not_both_left_and_right():
    chosen, doubts = labelled((0, 50, RIGHT, 80, RED), persons=("left", "right"))
    assert (chosen, len(doubts)) == ([[], [0]], 1)


@pytest.mark.parametrize(
    ("choice", "expected"),
    [("left", [0, 3]), ("right", [2]), ("largest", [2]), ((3,), [0, 3]), ((0, 2), [0, 2]), ("any", [1, 2])],
)
def test_the_user_settles_a_doubt(choice, expected):
    tracks = (
        (0, 40, LEFT, 80, RED),
        (0, 90, MIDDLE, 85, BLUE),
        (0, 30, RIGHT, 99, GREEN),
        (60, 90, LEFT, 80, RED),
    )
    assert labelled(*tracks) == ([[1]], ["track 0 (with 1 more) is nearly as prominent as track 1"])
    assert labelled(*tracks, told={None: choice}) == ([expected], [])


_TRACK = st.tuples(
    st.integers(0, 60),
    st.integers(1, 30),
    st.integers(50, 590),
    st.integers(30, 150),
    st.sampled_from([RED, BLUE, GREEN]),
)


@given(
    st.lists(_TRACK, min_size=1, max_size=8), st.sampled_from([(None,), ("left", "right"), (None, "left")])
)
def test_a_persons_tracks_never_overlap_or_differ_in_looks(drawn, persons):
    tracks = [(first, first + length, *rest) for first, length, *rest in drawn]
    for chosen in labelled(*tracks, persons=persons)[0]:
        assert len({tracks[number][4] for number in chosen}) <= 1
        spans = sorted(tracks[number][:2] for number in chosen)
        assert all(spans[n][1] <= spans[n + 1][0] for n in range(len(spans) - 1))


def test_a_face_that_is_half_outside_the_picture_yields_to_a_whole_one_but_a_close_up_does_not():
    assert labelled((0, 1, MIDDLE, 100, RED), (0, 1, 640, 300, BLUE)) == ([[0]], [])
    assert labelled((0, 1, 40, 80, RED), (0, 1, MIDDLE, 460, BLUE)) == ([[1]], [])


@pytest.mark.parametrize("look", [BLUE, RED])
def test_tracks_beyond_the_most_that_are_compared_keep_their_person(monkeypatch, look):
    monkeypatch.setattr("faceshard.workers.annotate.tracks._MOST_TRACKS", 20)
    seats = (LEFT, 120, RED), (RIGHT, 60, look)
    tracks = [(4 * turn, 4 * turn + 2, *seat) for turn in range(40) for seat in seats]
    left, right = list(range(0, 80, 2)), list(range(1, 80, 2))
    assert labelled(*tracks, persons=("left", "right"))[0] == [left, right]
    for choice, expected in (("any", left), ((77,), right), ((3, 77), [3, 77])):
        assert labelled(*tracks, told={None: choice})[0] == [expected]


def test_a_box_may_be_shares_of_the_picture_and_one_that_holds_no_face_is_reported():
    faces = Placed(np.zeros(2, int), np.array([(0, 0, 200, 200), (320, 0, 384, 48)], float))
    for box, targets, doubts in (((0.5, 0, 0.6, 0.1), [1], 0), ((50, 0, 60, 10), [], 1)):
        labels = Placed(np.zeros(1, int), np.array([box], float))
        pairs, found = pair_faces(faces, np.arange(2), None, labels, np.full(1, None), {}, (640, 480))
        assert (pairs.targets.tolist(), len(found)) == (targets, doubts)


def test_a_box_picks_its_face_and_a_missed_neighbour_takes_none():
    faces = Placed(np.zeros(2, int), np.array([(0, 0, 200, 200), (300, 0, 350, 50)], float))
    boxes = np.array([(295, 0, 360, 60), (320, 0, 380, 50), (500, 500, 550, 550)], float)
    pairs, _ = pair_faces(
        faces, np.arange(2), None, Placed(np.zeros(3, int), boxes), np.full(3, None), {}, (640, 480)
    )
    assert (pairs.targets.tolist(), pairs.labels.tolist()) == ([1], [0])


@given(st.lists(st.integers(0, 9)).map(sorted), st.lists(st.integers(-1, 9) | st.just(WHOLE)))
def test_pairs_by_frame_are_those_of_a_plain_join(targets, labels):
    pairs = by_frame(np.array(targets, int), np.array(labels, int))
    expected = [
        (t, n) for n, label in enumerate(labels) for t, frame in enumerate(targets) if label in (frame, WHOLE)
    ]
    assert list(zip(pairs.targets, pairs.labels, strict=True)) == expected
