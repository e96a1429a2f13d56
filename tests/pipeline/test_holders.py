"""Labels over several nights, while their files are moved, renamed, edited and deleted."""

from pathlib import Path

import pytest

import faceshard
from faceshard.store import layout
from tests import media
from tests.helpers import build, cli, last_run

TABLE = {"clip.png": 0.1, "other.png": 0.2, "third.png": 0.3}


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for shift, name in enumerate([*TABLE, "day2/clip.png"]):
        media.face_photo(Path("in", name), shift=shift)


def move(*pairs):
    for old, new in pairs:
        Path("in", new).parent.mkdir(exist_ok=True)
        Path("in", old).rename(Path("in", new))


def night(table=TABLE, *options, root="in"):
    """Build twice, since what holds on one night must hold on the next. Return each source's valence."""
    Path("labels.csv").write_text("image,valence\n" + "".join(f"{n},{v}\n" for n, v in table.items()))
    for _ in range(2):
        build(root, "out", "--labels", "labels.csv", *options)
    assert last_run("out")["outcome"] == "unchanged"
    faces = faceshard.open("out").table("faces").to_pylist()
    return {face["source"]: face["valence"] for face in faces if face["valence"] is not None}


def test_a_deleted_files_labels_wait_for_it_and_pass_to_no_namesake():
    night()
    Path("in/clip.png").rename("away.png")
    assert night() == {"other.png": 0.2, "third.png": 0.3}
    assert "such as clip.png, which is gone" in last_run("out")["label_notes"][0]
    Path("away.png").rename("in/back.png")
    assert night() == {"back.png": 0.1, "other.png": 0.2, "third.png": 0.3}
    media.face_photo(Path("in/back.png"), shift=7)
    assert night()["back.png"] == 0.1
    assert cli("verify", "out").status == 0
    assert b"clip" not in Path("out", layout.HOLDERS).read_bytes()


def test_labels_follow_moves_and_conversions_past_newcomers():
    night()
    move(("clip.png", "day1/clip.png"), ("other.png", "day1/other.png"))
    media.face_photo(Path("in/other.png"), shift=8)
    Path("in/third.png").unlink()
    media.face_photo(Path("in/third.jpg"))
    assert night() == {"day1/clip.png": 0.1, "day1/other.png": 0.2, "third.jpg": 0.3}
    updated = TABLE | {"day1/other.png": 0.2, "./other.png": 0.9}
    del updated["other.png"]
    assert night(updated)["other.png"] == 0.9


@pytest.mark.parametrize("table", [TABLE, {"clip.png": 0.2, "other.png": 0.3}])
def test_renumbered_files_keep_their_labels_whether_or_not_the_table_is_updated(table):
    night()
    move(("other.png", "clip.png"), ("third.png", "other.png"))
    assert night(table) == {"clip.png": 0.2, "other.png": 0.3}


def test_files_that_swap_names_go_by_the_names():
    night()
    move(("other.png", "spare.png"), ("third.png", "other.png"), ("spare.png", "third.png"))
    assert night() == TABLE
    assert "Names that now mean another file" in last_run("out")["label_notes"][0]


def test_a_build_from_another_folder_does_not_take_the_labels_along():
    table = {Path("in/clip.png").resolve(): 0.1}
    night(table)
    assert night(table, "--force", root="in/day2") == {}


def test_tags_stay_too_and_a_damaged_record_stops_the_build():
    Path("tags.csv").write_text("source,scenes\nclip.png,park\nother,beach\n")
    options = "--labels", "tags.csv", "--set", "labels.format=tags"
    build("in", "out", *options)
    move(("clip.png", "renamed.png"))
    build("in", "out", *options)
    rows = faceshard.open("out").table("sources").to_pylist()
    assert {row["source"] for row in rows if row["scenes"] is not None} == {"renamed.png", "other.png"}
    record = Path("out", layout.HOLDERS)
    record.write_bytes(record.read_bytes()[:-9])
    assert "holders is damaged" in build("in", "out", *options, expect=1).err
