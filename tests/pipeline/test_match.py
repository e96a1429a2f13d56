"""Matching people between sources. Distances are in units of one minus the threshold."""

import numpy as np
import pytest

from benchmarks import identities
from faceshard.pipeline.annotate.people import match, walk
from faceshard.pipeline.annotate.people.match import Newcomer, least_cosine, match_people
from faceshard.workers.people.search import Search

THRESHOLD, WIDTH = 0.94, 128
NOBODY = np.zeros((0, 0), np.float32)


def face(distance=0.0, towards=1, threshold=THRESHOLD):
    """Return a unit vector at this distance from `face()`. A negative distance leads the other way."""
    vector, cosine = np.zeros(WIDTH, np.float32), 1 - abs(distance) * (1 - threshold)
    vector[[0, towards]] = cosine, np.sign(distance) * np.sqrt(1 - cosine**2)
    return vector


def on_circle(*steps):
    """Return newcomers along a circle, on which a step is a distance of 1."""
    angles = np.arccos(THRESHOLD) * np.array(steps)
    return [Newcomer(each) for each in np.c_[np.cos(angles), np.sin(angles)].astype(np.float32)]


def unit(vectors):
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(np.float32)


def strangers(count):
    return unit(np.random.default_rng(0).standard_normal((count, WIDTH)))


def test_new_people_are_numbered_after_the_known_in_order_of_first_use():
    a, b, c, d = strangers(4)
    assert match_people(np.array([a, 5 * b]), [Newcomer(each) for each in (d, b, c, d, a)], THRESHOLD) == [
        2,
        1,
        3,
        2,
        0,
    ]
    assert match_people(NOBODY, [], THRESHOLD) == []


@pytest.mark.parametrize("threshold", [0.94, 0.363])
@pytest.mark.parametrize(
    ("distance", "earlier", "person"), [(0.9, (), 0), (0.98, (), 1), (0.98, (0,), 0), (1.02, (0,), 1)]
)
def test_sources_are_matched_more_strictly_than_versions_of_one_source(threshold, distance, earlier, person):
    newcomer = Newcomer(face(distance, threshold=threshold), earlier=earlier)
    assert match_people(face()[None], [newcomer], threshold) == [person]


def test_a_source_keeps_its_earlier_person_although_another_is_nearer():
    known = np.array([face(0.8), face(0.1)])
    assert match_people(known, [Newcomer(face())], THRESHOLD) == [1]
    assert match_people(known, [Newcomer(face(), earlier=[0])], THRESHOLD) == [0]


def test_people_on_screen_together_stay_apart_whichever_of_them_says_so():
    for pair in (
        [Newcomer(face(), apart=[1]), Newcomer(face())],
        [Newcomer(face()), Newcomer(face(), apart=[0])],
    ):
        assert match_people(face()[None], pair, THRESHOLD) == [0, 1]
    known = np.array([face(), face(0.5)])
    assert match_people(known, [Newcomer(face(), not_known=[0], earlier=[0])], THRESHOLD) == [1]


def test_a_row_of_lookalikes_is_not_chained():
    assert match_people(NOBODY, on_circle(*np.arange(6) * 0.9), THRESHOLD) == [0, 0, 1, 1, 2, 2]


def test_two_unlike_pictures_are_joined_once_others_show_their_centre():
    assert match_people(NOBODY, on_circle(0, 1.1), THRESHOLD) == [0, 1]
    assert match_people(NOBODY, on_circle(0, 1.1, 0.5), THRESHOLD) == [0, 0, 0]


def test_known_people_are_never_merged():
    first, second, between = on_circle(0, 1.1, 0.6)
    assert match_people(
        np.array([first.embedding, second.embedding]), [between, first, second], THRESHOLD
    ) == [1, 0, 1]


def test_a_match_must_be_closer_among_many_people():
    assert THRESHOLD < least_cosine(THRESHOLD, 0) == least_cosine(THRESHOLD, 10) < 0.947
    assert least_cosine(THRESHOLD, 1000) < least_cosine(THRESHOLD, 100_000) < 0.98
    known = np.r_[face()[None], strangers(5000)]
    assert match_people(known[:10], [Newcomer(face(0.85))], THRESHOLD) == [0]
    assert match_people(known, [Newcomer(face(0.85))], THRESHOLD) == [5001]
    assert match_people(known, [Newcomer(face(0.5))], THRESHOLD) == [0]


@pytest.mark.parametrize(("others", "person"), [(1.1, 21), (2, 0)])
def test_a_match_must_be_closer_among_lookalikes(others, person):
    known = np.array([face(0.85), *(face(others, towards) for towards in range(2, 22))])
    assert match_people(known, [Newcomer(face())], THRESHOLD) == [person]


@pytest.mark.parametrize("seed", range(10))
def test_the_rules_hold_in_a_crowd_whatever_the_size_of_a_block(seed, monkeypatch):
    random = np.random.default_rng(seed)
    faces = unit(strangers(8)[random.integers(0, 8, 206)] + random.normal(0, 0.021, (206, WIDTH)))
    newcomers = [
        Newcomer(each, [(n + 1) % 200] * (n % 7 == 0), random.integers(0, 6, n % 2).tolist())
        for n, each in enumerate(faces[6:])
    ]
    people = match_people(faces[:6], newcomers, THRESHOLD)
    for newcomer, person in zip(newcomers, people, strict=True):
        assert person not in [*newcomer.not_known, *(people[other] for other in newcomer.apart)]
    new = list(dict.fromkeys(person for person in people if person >= 6))
    assert new == list(range(6, 6 + len(new))) and 2 <= len(new) < 40
    monkeypatch.setattr(walk, "_BLOCK", 7)
    monkeypatch.setattr(walk, "_TILE", 5)
    assert match_people(faces[:6], newcomers, THRESHOLD) == people


def test_a_person_of_many_sources_attracts_a_stranger_less_than_their_centre_would():
    members = np.array([face(side * 0.4, towards) for towards in range(2, 7) for side in (1, -1)])
    stranger = [Newcomer(face(0.9))]
    assert match_people(10 * face()[None], stranger, THRESHOLD) == [0]
    assert match_people(members.sum(axis=0)[None], stranger, THRESHOLD) == [1]


@pytest.mark.parametrize(("condition", "most_false", "most_missed"), [("studio", 8, 150), ("alike", 50, 350)])
def test_strangers_do_not_chain_as_they_do_when_matches_are_transitive(condition, most_false, most_missed):
    random, nobody = np.random.default_rng(0), np.zeros(0, int)
    people = np.concatenate(identities.cast(3000, 1000, random))  # 1,100 sources show someone again
    embeddings = identities.draw(people, condition, random)
    false, missed, chain = identities.errors(people, identities.by_centres(embeddings, nobody))
    assert false <= most_false and missed <= most_missed and chain <= 5
    assert identities.errors(people, identities.transitively(embeddings, nobody))[2] > 100


@pytest.mark.parametrize(("between", "person"), [(0.4, 0), (0.8, 1)])
def test_a_poster_s_identity_takes_no_sources_from_its_person_but_a_lookalike_s_does(between, person):
    known = np.array([3 * face(between), face()])
    assert match_people(known, [Newcomer(face())], THRESHOLD) == [person]


@pytest.mark.parametrize("seed", range(3))
def test_a_walk_gives_what_comparing_each_face_with_everyone_in_its_turn_would(seed, monkeypatch):
    monkeypatch.setattr(walk, "_BLOCK", 5)
    monkeypatch.setattr(walk, "_TILE", 8)
    random = np.random.default_rng(seed)
    faces, centres, places = random.integers(-2, 3, (3, 150, 6)).astype(
        np.float32
    )  # so that nothing is rounded
    centres[60:] = np.nan
    turns, seen = walk.Walk(faces, centres, 3, lambda: 8, 150, walk.search_here), []
    for face, neighbours, close in turns:
        products = centres @ faces[face]
        assert neighbours == np.count_nonzero(products >= 3)
        assert close >= set(np.flatnonzero(products >= 8).tolist())
        seen.append(face)
        turns.moving(person := int(random.integers(150)))
        centres[person] = places[face] if face % 5 else np.nan
        turns.moved(person)
    assert seen == list(range(150))


def test_a_search_among_faces_that_are_all_alike_lists_only_the_nearest():
    centres = np.array([face(distance) for distance in np.linspace(0.9, 0, 1500)])
    counts, pairs = Search(np.array([face(), -face()]), centres, 0.9, THRESHOLD, 3).run()
    assert counts.tolist() == [1500, 0]
    assert sorted(pairs[["face", "person"]].tolist()) == [(0, 1497), (0, 1498), (0, 1499)]


def test_a_wall_of_one_face_finds_all_of_its_identities_again():
    wall = match._CANDIDATES + 8
    newcomers = [Newcomer(face(), apart=range(at)) for at in range(wall)]
    assert match_people(np.array([face()] * wall), newcomers, THRESHOLD) == list(range(wall))


def test_the_driver_s_comparisons_grow_no_faster_than_the_sources(monkeypatch):
    monkeypatch.setattr(walk, "_BLOCK", 16)
    monkeypatch.setattr(walk, "_TILE", 32)
    run, here, away = Search.run, [], []

    def counted(search, into):
        into[-1] += len(search.faces) * len(search.centres)
        return run(search)

    monkeypatch.setattr(Search, "run", lambda search: counted(search, here))
    for count in (512, 4096):
        here.append(0)
        away.append(0)
        newcomers = [Newcomer(each) for each in strangers(count)]
        people = match_people(
            NOBODY, newcomers, THRESHOLD, lambda some: [counted(each, away) for each in some]
        )
        assert people == list(range(count))
    assert 0 < here[1] <= 8 * here[0]
    assert here[1] + away[1] == 4096 * (4096 - 16) // 2  # every pair that is not within a block, once
