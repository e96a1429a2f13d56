"""Datasets that earlier releases wrote. Each archive has one and its sources, which show a drawn face."""

import tarfile
from pathlib import Path

import pytest

import faceshard
from tests.helpers import build, cli, globbed, report, rows

RECIPE = ("--set", "faces.size=32", "--set", "splits.train=1")


@pytest.fixture
def old(tmp_path):
    with tarfile.open(Path(__file__).with_name("1.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "dataset"


def test_format_1_opens_whole(old):
    tables = rows(old)
    assert tables == globbed(old)
    assert [(row["source"], row["frame"]) for row in tables["faces"]] == [
        ("drawn.jpg", 0),
        *(("drawn.mp4", frame) for frame in range(4)),
    ]
    assert all(row["aligned"]["bytes"].startswith(b"\xff\xd8") for row in tables["faces"])
    assert [row["status"] for row in tables["sources"]] == ["failed", "ok", "ok"]
    assert faceshard.open(old, version=1).faces.count_rows() == 4
    assert cli("verify", old).status == 0
    assert "broken.mp4" in cli("info", old).out


def test_the_next_build_adds_a_version_and_leaves_the_old_ones(old):
    before = rows(old)
    build(old.parent / "sources", old, *RECIPE)
    after = rows(old)
    assert report(old)["reasons"] == ["this release of faceshard finds or crops faces differently"]
    for old_face, face in zip(before["faces"], after["faces"], strict=True):
        assert face["landmarks"] == pytest.approx(old_face["landmarks"], abs=2)
    assert all(row["sharpness"] > 0 for row in after["faces"])
    assert after == globbed(old)
    assert rows(old, version=2) == before
    assert "up to date" in build(old.parent / "sources", old, *RECIPE).out


def test_forgetting_leaves_an_old_version_its_own_columns(old):
    before = rows(old)
    build(old.parent / "sources", old, *RECIPE)
    assert cli("forget", old, "drawn.mp4").status == 0
    assert rows(old, version=2)["faces"] == before["faces"][:1]
    assert [cli("verify", old, "--version", version).status for version in (1, 2, 3)] == [0, 0, 0]
