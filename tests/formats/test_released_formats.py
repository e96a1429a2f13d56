"""Datasets that a released faceshard wrote still open whole, and can be updated."""

import json
import shutil

import pytest

import faceshard
from tests.formats.make import RECIPES, described
from tests.formats.released import unpack
from tests.helpers import build, cli, globbed, last_run, rows

each_dataset = pytest.mark.parametrize("name", RECIPES)


@pytest.fixture
def old(tmp_path):
    return unpack(tmp_path)


def update(old, name, *options):
    build(old / "sources", old / name, "--recipe", old / f"{name}.yaml", *options)
    return last_run(old / name)


def test_the_datasets_have_every_table_between_them(old):
    parts = [part for name in RECIPES for part in faceshard.open(old / name).manifest.parts]
    assert {shard.table for part in parts for shard in part.shards if shard.rows} == {
        *("sources", "frames", "faces", "clips", "audio", "labels"),
        *("ledger", "spare", "embeddings"),
    }


@each_dataset
def test_both_versions_give_the_rows_that_their_release_read(old, name):
    expected = json.loads((old / "rows.json").read_text())[name]
    assert [described(old / name, version) for version in (1, 2)] == expected
    assert rows(old / name) == globbed(old / name)
    assert [cli("verify", old / name, "--version", version).status for version in (1, 2)] == [0, 0]
    assert "junk.mp4" in cli("info", old / name).out


@each_dataset
def test_the_next_build_loses_nothing_and_moves_no_split(old, name):
    def kept(tables):
        wanted = ("source", "frame", "start_frame", "status", "split", "fold", "key", "valence", "scenes")
        return {
            table: [[row.get(key) for key in wanted] for row in found]
            for table, found in tables.items()
            if table != "people"
        }

    before = rows(old / name)
    labels = {"affect": ["--labels", old / "labels.csv"], "tagged": ["--labels", old / "tags.csv"]}
    build(old / "sources", old / name, *labels.get(name, ()), recipe=None)
    assert list(last_run(old / name)["changes"]) == ["rebuilt"]
    expected = kept(before)
    if name == "tagged":  # a quarter of a second cannot prove a copy, so the duplicate gets its clip back
        expected["clips"].append(["reencoded.mkv", *expected["clips"][0][1:-1], None])
    assert kept(rows(old / name)) == kept(globbed(old / name)) == expected
    assert rows(old / name, version=2) == before
    assert update(old, name)["outcome"] == "unchanged"


@each_dataset
def test_forgetting_a_source_leaves_the_rest_of_every_version(old, name):
    before = rows(old / name, version=1)
    update(old, name, "--set", "faces.size=48", "--set", "splits.folds=3")
    assert cli("forget", old / name, "photo.jpg").status == 0
    for table, after in rows(old / name, version=1).items():
        assert after == [row for row in before[table] if row["source"] != "photo.jpg"]
    assert [cli("verify", old / name, "--version", version).status for version in (1, 2, 3)] == [0, 0, 0]


def nightly(talks):
    build(talks / "videos", talks / "dataset", recipe=talks / "recipe.yaml")
    return rows(talks / "dataset")


def labelled(tables):
    """Return each face's side of the picture, with its label, split and fold."""
    wanted = ("source", "frame", "key", "valence", "split", "fold")
    return [[row["box"][0] > 80, *map(row.get, wanted)] for row in tables["faces"]]


def test_labels_stay_on_their_frame_and_chosen_face_through_two_nights(old):
    before = labelled(rows(old / "talks/dataset"))
    assert [row[:3] for row in before if row[4] == 0.4] == [[False, "alone.mkv", 3], [True, "pair.mkv", 3]]
    assert labelled(nightly(old / "talks")) == before
    shutil.copy(old / "sources/later.mkv", old / "talks/videos/a_newcomer.mkv")
    after = labelled(nightly(old / "talks"))
    assert (after[0][1], after[5:]) == ("a_newcomer.mkv", before)


def test_an_erased_sources_labels_stay_away_once_its_file_has_gone(old):
    def names(tables):
        return {row["key"].split("/")[0] for row in tables["labels"]}

    talks, kept = old / "talks", {"alone", "pair"}
    assert [row["source"] for row in nightly(talks)["sources"]] == ["alone.mkv", "pair.mkv"]
    (talks / "videos/erased.mkv").unlink()
    assert names(nightly(talks)) == {*kept, "deleted"}  # as in 0.2.0, which kept only a digest of the name

    assert cli("forget", talks / "dataset", "deleted.mkv").status == 0
    assert names(nightly(talks)) == names(rows(talks / "dataset", version=2)) == kept
    assert [file for file in talks.glob("dataset/**/*.json") if "deleted" in file.read_text()] == []
