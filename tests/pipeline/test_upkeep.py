"""`files`, `vacuum` and `forget`."""

import json
import shutil

import pyarrow.parquet as pq
import pytest

import faceshard
from faceshard.workers.storage.locate import open_store
from tests import media
from tests.helpers import build, cli, globbed, last_run, rows, statuses
from tests.pipeline.test_history import dying_at


@pytest.fixture
def four_versions(archive, out):
    for size in (112, 96, 64, 48):
        build(archive, out, "--set", f"faces.size={size}")
    return {version: rows(out, version) for version in range(1, 5)}


def stored_anywhere(dataset, data):
    return any(data in path.read_bytes() for path in dataset.rglob("*") if path.is_file())


def test_files_lists_one_versions_shards(out, four_versions):
    paths = cli("files", out, "--version", 2).out.splitlines()
    listed = [row for path in paths for row in pq.read_table(path).to_pylist()]
    assert sorted(listed, key=lambda row: (row["source"], row["frame"])) == four_versions[2]["faces"]
    assert sum(len(pq.read_table(path)) for path in cli("files", out, "--table", "sources").out.split()) == 4
    assert "has no version 9" in cli("files", out, "--version", 9).err


def test_vacuum_spares_the_recent_the_latest_and_the_pinned(out, four_versions):
    cli("vacuum", out)
    cli("vacuum", out, "--older-than", 0, "--dry-run")
    assert faceshard.open(out).versions == [1, 2, 3, 4]
    assert "deleted: 2" in cli("vacuum", out, "--older-than", 0, "--pin", 1).out
    assert {version: rows(out, version) for version in faceshard.open(out).versions} == {
        version: four_versions[version] for version in (1, 3, 4)
    }
    assert not stored_anywhere(out, four_versions[2]["faces"][0]["aligned"]["bytes"])


def test_an_old_version_that_was_only_just_replaced_stays(out, four_versions):
    for version in (1, 2):
        path = out / f"__store/versions/{version}.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"created": "2020-01-01T00:00:00+00:00"}))
    cli("vacuum", out, "--keep", 1)
    assert faceshard.open(out).versions == [2, 3, 4]


@pytest.mark.parametrize("words", [("vacuum",), ("forget", "a.mp4")])
def test_upkeep_waits_its_turn_and_touches_only_datasets(archive, out, words):
    assert cli(words[0], archive, *words[1:]).status == 2
    assert not (archive / "__store").exists()
    build(archive, out)
    with open_store(out).lock():
        assert "Another run is writing" in cli(words[0], out, *words[1:]).err


@pytest.mark.parametrize("crash_at", [None, 1, 4, 9, 12])
def test_forget_erases_a_source_from_every_version(archive, out, crash_at):
    for number in range(8):  # so that sources share a shard
        media.face_photo(archive / f"other{number}.jpg", shift=number + 1)
    (archive / "a.mp4").rename(archive / "old-name.mp4")
    build(archive, out)
    (archive / "old-name.mp4").rename(archive / "person.mp4")
    build(archive, out, "--set", "faces.size=96")
    with dying_at(8):
        build(archive, out, "--set", "faces.size=64", expect=130)
    before = {version: rows(out, version) for version in (1, 2)}
    names = ("old-name.mp4", "person.mp4")

    assert "Would erase old-name.mp4" in cli("forget", out, "person.mp4", "--dry-run").out
    assert rows(out) == before[2]
    if crash_at:
        with dying_at(crash_at):
            assert cli("forget", out, "person.mp4").status == 130
    assert cli("forget", out, "person.mp4").status == 0

    for version, tables in before.items():
        assert rows(out, version) == {
            n: [r for r in t if r["source"] not in names] for n, t in tables.items()
        }
        assert cli("verify", out, "--version", version).status == 0
        assert not any(
            stored_anywhere(out, r["aligned"]["bytes"]) for r in tables["faces"] if r["source"] in names
        )
    assert globbed(out) == rows(out)
    assert not any(stored_anywhere(out, name.encode()) for name in names)

    shutil.copy(archive / "person.mp4", archive / "copy.mp4")
    build(archive, out)
    assert last_run(out)["forgotten_files"] == 2
    assert not {"person.mp4", "copy.mp4"} & statuses(out).keys()


def test_forgetting_the_only_source_leaves_empty_tables(archive, out):
    build(archive / "a.mp4", out)
    cli("forget", out, "a.mp4")
    assert rows(out) == {"sources": [], "frames": [], "faces": []}


def test_a_misspelt_name_erases_nothing(archive, out):
    build(archive, out)
    assert "has a source 'b.mkv'" in cli("forget", out, "a.mp4", "b.mkv").err
    assert len(statuses(out)) == 4
