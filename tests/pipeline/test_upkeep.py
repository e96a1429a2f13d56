"""`files` and `vacuum`."""

import json

import pyarrow.parquet as pq
import pytest

import faceshard
from faceshard.workers.storage.locate import open_store
from tests.helpers import build, cli, rows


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
