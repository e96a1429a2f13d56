import itertools
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from faceshard.pipeline.annotate.duplicates import search, turns
from faceshard.pipeline.annotate.duplicates.groups import Earlier, find_duplicates
from faceshard.pipeline.annotate.duplicates.references import References, list_references, reference_features
from faceshard.schemas.sections.dedup import DedupRecipe
from faceshard.schemas.shape import Shape
from faceshard.schemas.tables import FEATURES
from faceshard.workers.shards.writer import PartWriter
from faceshard.workers.storage.locate import open_store

WITHIN_10_DEGREES = DedupRecipe(threshold=np.cos(np.radians(10.5)))


def at(degrees):
    """A word stands for a blank video."""
    features = np.zeros(FEATURES, np.float32)
    if not isinstance(degrees, str):
        features[[3, 700]] = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return features


class Nights:
    """A dataset whose videos are directions in a plane, or words for blank ones."""

    def __init__(self, folder):
        self.folder, self.store, self.before = folder, open_store(str(folder / "out")), []

    def run(self, videos, *, per_part=2, references=(), recipe=WITHIN_10_DEGREES, facts=None, **options):
        with self.store.lock():
            parts, names = [], list(videos)
            for start in range(0, len(names), per_part):
                writer = PartWriter(self.store, 1, {}, Shape().schemas)
                for name in names[start : start + per_part]:
                    row = {"source": name, "sha256": str(videos[name]), "features": at(videos[name])}
                    writer.add("embeddings", row)
                    row |= {"status": "ok", "frames": 9, "width": 64, "height": 48}
                    writer.add("sources", row | (facts or {}).get(name, {}))
                parts.append(writer.finish())
            known = self._references(references)
            found = find_duplicates(self.store, parts, self.before, known, recipe, **options)
        self.before = [Earlier(name, str(content), found.get(name)) for name, content in videos.items()]
        return found

    def _references(self, directions):
        paths = [self.folder / f"{degrees}.mp4" for degrees in directions]
        for path in paths:
            path.touch()
        features = {str(path): at(degrees) for path, degrees in zip(paths, directions, strict=True)}
        listings = [list_references(path, DedupRecipe()) for path in features]
        return reference_features(listings, self.store, lambda _: features)


@pytest.fixture
def nights(tmp_path):
    return Nights(tmp_path)


def test_likeness_does_not_chain(nights):
    assert nights.run({"a": 0, "b": 8, "c": 16, "d": 24}) == {"b": "a", "d": "c"}


def test_a_duplicate_points_to_the_nearest_kept_video(nights):
    assert nights.run({"a": 0, "b": 14, "c": 9}) == {"c": "b"}


def test_the_labelled_then_the_whole_then_the_largest_is_kept(tmp_path):
    videos = {"a": 0, "b": 1, "c": 2}
    facts = {"b": {"width": 640}, "c": {"width": 1280, "status": "partial"}}
    assert Nights(tmp_path).run(videos, facts=facts) == {"a": "b", "c": "b"}
    assert Nights(tmp_path).run(videos, facts=facts, labelled={"a"}) == {"b": "a", "c": "a"}
    assert Nights(tmp_path).run({"a": 0, "b": 0}, labelled={"b"}) == {"a": "b"}


@pytest.mark.parametrize("search_all", [False, True])
def test_the_kept_one_stays_through_better_copies_and_a_rename(nights, search_all):
    nights.run({"m": 0, "n": 0, "o": 3})
    options = {"facts": {"a": {"width": 4000}}, "labelled": {"a", "b"}, "search_all": search_all}
    assert nights.run({"a": 1, "b": 0, "m": 0, "n": 0, "o": 3}, **options) == dict.fromkeys("abno", "m")
    assert nights.run({"a": 1, "b": 0, "z": 0, "n": 0, "o": 3}, **options) == dict.fromkeys("abno", "z")


def test_others_take_over_from_a_kept_video_that_goes_or_changes(nights):
    assert nights.run({"a": 10, "b": 2, "c": 4, "d": 18}) == dict.fromkeys("bcd", "a")
    assert nights.run({"a": 70, "b": 2, "c": 4, "d": 18}) == {"c": "b"}
    assert nights.run({"a": 70, "c": 4, "d": 18}) == {}


def test_an_earlier_duplicate_takes_over_before_a_better_newcomer(nights):
    nights.run({"m": 0, "n": 2})
    assert nights.run({"a": 1, "n": 2}, facts={"a": {"width": 4000}}) == {"a": "n"}


def test_a_night_searches_only_for_what_is_new(nights, monkeypatch):
    videos = {"a": 0, "b": 3, "c": 40, "d": 81}
    nights.run(videos, references=[80])
    searched, real = [], search.main_components
    monkeypatch.setattr(
        turns, "main_components", lambda vectors: searched.append(len(vectors)) or real(vectors)
    )
    assert nights.run(videos, references=[80]) == {"b": "a", "d": "reference:80.mp4"}
    assert nights.run(videos | {"e": 42}, references=[80])["e"] == "c"
    assert searched == [1]


def test_a_reference_beats_even_a_kept_video_and_lets_go_again(nights):
    videos = {"a": 8, "b": 16, "c": 9}
    assert nights.run(videos) == {"b": "a", "c": "a"}
    assert nights.run(videos, references=[0], search_all=True) == dict.fromkeys("ac", "reference:0.mp4")
    assert nights.run(videos | {"d": 10}, references=[0])["d"] == "reference:0.mp4"
    assert nights.run(videos, search_all=True) == {"a": "b", "c": "b"}


def test_blank_videos_match_only_their_exact_copies(nights):
    assert nights.run({"a": "black", "b": "white", "c": "black"}, references=["grey"]) == {"c": "a"}


def test_a_threshold_of_one_finds_equal_features(nights):
    assert nights.run({"a": 33, "b": 393, "c": 34}, recipe=DedupRecipe(threshold=1)) == {"b": "a"}


def test_no_features_no_duplicates(nights):
    assert find_duplicates(nights.store, [], [], References(), DedupRecipe()) == {}


ARCHIVES = st.dictionaries(st.sampled_from("abcdefgh"), st.integers(0, 15).map(lambda n: 3 * n), min_size=1)


@settings(max_examples=25)
@given(st.lists(ARCHIVES, min_size=2, max_size=3))
def test_every_night_keeps_the_rules_in_any_order_of_parts(archives):
    with tempfile.TemporaryDirectory() as folder:
        one, other = Nights(Path(folder)), Nights(Path(folder))
        kept_before = set()
        for videos in archives:
            found = one.run(videos, per_part=8)
            assert found == other.run(dict(reversed(videos.items())), per_part=4)
            kept = {name: videos[name] for name in videos.keys() - found.keys()}
            assert all(abs(a - b) > 10 for a, b in itertools.combinations(kept.values(), 2))
            assert all(abs(videos[name] - kept[original]) <= 10 for name, original in found.items())
            assert kept_before & {*videos.values()} <= {*kept.values()}
            kept_before = {*kept.values()}


def test_a_whole_block_of_videos_can_be_duplicates(nights, monkeypatch):
    monkeypatch.setattr(turns, "BLOCK", 2)
    assert nights.run({"a": 0, "b": 40, "c": 1, "d": 41}) == {"c": "a", "d": "b"}


@pytest.mark.parametrize("crowded", [0, 1], ids=["sifted in full", "sifted by sketch"])
@pytest.mark.parametrize("threshold", [0.6, 0.95])
def test_the_search_agrees_with_comparing_every_pair(monkeypatch, threshold, crowded):
    monkeypatch.setattr(turns, "BLOCK", 32)
    for name, value in {"_TILE": 12, "_SKETCH": 8, "_CROWDED": crowded}.items():
        monkeypatch.setattr(search, name, value)
    random = np.random.default_rng(0)
    spread = np.sqrt(1 / threshold - 1)  # puts many pairs right at the threshold
    vectors = random.normal(size=(150, 64))[random.integers(150, size=600)]
    vectors += spread * random.normal(size=vectors.shape)
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)

    kept, expected = [], {}
    for row, vector in enumerate(vectors):
        cosines = vectors[kept] @ vector
        if kept and cosines.max() >= threshold - 1e-5:
            expected[row] = kept[cosines.argmax()]
        else:
            kept.append(expected.setdefault(row, row))
    assert 160 < len(kept) < 500
    assert turns.take_turns(range(600), vectors, [], threshold) == expected
