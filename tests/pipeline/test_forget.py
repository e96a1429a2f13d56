"""`forget` erases all of a source, for good, and nothing else."""

import io
import random
import shutil
from itertools import count

import cv2
import numpy as np
import pyarrow.parquet as pq
import pytest

import faceshard
from tests import media
from tests.formats.make import write_film
from tests.helpers import build, cli, globbed, last_run, rows, statuses
from tests.pipeline.test_history import dying_at
from tests.pipeline.test_upkeep import stored_anywhere

STORED = ("--set", "faces.ready_made=true", "--force")  # which needs no detector
SEQUENCES = ("--set", "decode.sequences=true")
_shades = count(1)


def new_picture(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), np.random.default_rng(next(_shades)).integers(0, 255, (16, 16, 3), np.uint8))


def holding(dataset, text):
    """The files that have this text, as plain bytes or inside Parquet."""
    files = {path: path.read_bytes() for path in dataset.rglob("*") if path.is_file()}
    return [
        path.name
        for path, data in files.items()
        if text.encode() in data or (data[:4] == b"PAR1" and text in str(pq.read_table(path).to_pydict()))
    ]


def names(dataset, version=None):
    return {row["source"] for row in rows(dataset, version)["sources"]}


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


@pytest.mark.parametrize("seed", range(8))
def test_in_any_history_exactly_one_files_rows_go(tmp_path, out, seed):
    chooser, folder, fresh = random.Random(seed), tmp_path / "in", (f"n{n}x.png" for n in count())
    files, nights = {}, []  # which recording each name holds

    def add(name):
        new_picture(folder / name)
        files[name] = next(_shades)

    def move(name, target):
        (folder / name).replace(folder / target)
        files[target] = files.pop(name)

    for _ in range(3):
        add(next(fresh))
    for _ in range(8):
        build(folder, out, *STORED)
        nights.append(dict(files))
        name, other = chooser.sample(sorted(files), 2)
        match chooser.choice(["edit", "edit", "move", "reuse", "overwrite", "swap"]):
            case "edit":
                new_picture(folder / name)
            case "move":
                move(name, next(fresh))
            case "reuse":
                move(name, next(fresh))
                add(name)
            case "overwrite":
                move(other, name)
                add(next(fresh))
            case "swap":
                for step in ((name, "t"), (other, name), ("t", other)):
                    move(*step)

    before = [rows(out, version + 1) for version in range(8)]
    name = chooser.choice(sorted({name for night in nights for name in night}))
    recording = [night[name] for night in nights if name in night][-1]
    for _ in range(2):  # a second run takes nothing more
        assert cli("forget", out, name).status == 0
        for version, (night, tables) in enumerate(zip(nights, before, strict=True), 1):
            left = {n: [row for row in t if night[row["source"]] != recording] for n, t in tables.items()}
            assert rows(out, version) == left


def test_a_file_that_had_the_name_long_ago_is_pointed_out_and_stays(tmp_path, out):
    for name in ("other.png", "today.png"):
        new_picture(tmp_path / "in" / name)
    build(tmp_path / "in", out, *STORED)
    (tmp_path / "in/today.png").unlink()
    build(tmp_path / "in", out, *STORED)
    new_picture(tmp_path / "in/today.png")
    build(tmp_path / "in", out, *STORED)
    assert "Version 1 has another file named today.png" in cli("forget", out, "today.png").out
    assert ["today.png" in names(out, version) for version in (1, 3)] == [True, False]
    assert cli("forget", out, "today.png", "--version", 1).status == 0
    assert holding(out, "today") == []


@pytest.mark.parametrize("moved", [False, True])
def test_a_sequence_goes_and_stays_out_as_photos_too(tmp_path, out, moved):
    folder, first = tmp_path / "in", "draft" if moved else "gone"
    for name in (f"{first}/1.png", f"{first}/2.png", f"{first}/cover.png", "kept/1.png"):
        new_picture(folder / name)
    build(folder, out, *STORED)
    (folder / first).rename(folder / "gone")
    build(folder, out, *STORED, *SEQUENCES)
    assert cli("forget", out, "gone").status == 0
    assert names(out, 1) == {f"{first}/cover.png", "kept/1.png"}
    build(folder, out, *STORED)
    assert names(out) == {"gone/cover.png", "kept/1.png"}


def test_a_photo_goes_and_stays_out_as_a_frame_too(tmp_path, out):
    folder = tmp_path / "in"
    for name in ("walk/1.png", "walk/2.png", "walk/3.png", "other.png"):
        new_picture(folder / name)
    build(folder, out, *STORED, *SEQUENCES)
    build(folder, out, *STORED)
    cli("forget", out, "walk/2.png")
    assert names(out) == {"walk/1.png", "walk/3.png", "other.png"}
    build(folder, out, *STORED, *SEQUENCES)
    assert [row["frame"] for row in rows(out)["faces"] if row["source"] == "walk"] == [1, 3]
    assert not stored_anywhere(out, (folder / "walk/2.png").read_bytes())


@pytest.mark.parametrize("deleted", [False, True])
@pytest.mark.parametrize("spelling", ["withdrawn.mp4", "Withdrawn", "D:\\study\\archive\\withdrawn.avi"])
def test_neither_name_nor_labels_remain_or_return(archive, out, tmp_path, spelling, deleted):
    lines = [f"{spelling},0,{value},secret" for value in (0.5, 0.7)] + ["c.jpg,0,0.1,", "absent.mp4,0,0.2,"]
    (tmp_path / "l.csv").write_text("\n".join(["video,frame,valence,subject", *lines]))

    def night():
        build(archive, out, "--labels", tmp_path / "l.csv")

    night()  # the labels come before the video
    media.face_video(archive / "withdrawn.mp4", shift=11)
    night()
    if deleted:
        (archive / "withdrawn.mp4").unlink()
        night()
    assert cli("forget", out, "withdrawn.mp4").status == 0
    for _ in range(2):
        assert holding(out, "secret") == holding(out, "ithdrawn") == []
        for version in faceshard.open(out).versions:
            assert {row["key"] for row in rows(out, version)["labels"]} == {"c.jpg", "absent.mp4/0"}
        night()
    assert last_run(out)["outcome"] == "unchanged"


@pytest.mark.parametrize("labelled_before", [False, True])
def test_its_labels_do_not_pass_to_a_namesake(archive, out, tmp_path, labelled_before):
    (tmp_path / "l.csv").write_text("video,valence\na.mp4,0.5\nc.jpg,0.1\nday3/a,0.3")
    for day in (2, 3):
        media.face_video(archive / f"day{day}/a.mp4", shift=10 + day)
    build(archive, out, *["--labels", tmp_path / "l.csv"] * labelled_before)
    cli("forget", out, "a.mp4")
    build(archive, out, "--labels", tmp_path / "l.csv")
    assert [(row["source"], row["valence"]) for row in rows(out)["labels"]] == [
        ("c.jpg", 0.1),
        ("day3/a.mp4", 0.3),
    ]


@pytest.mark.parametrize("row", ["day/7.mp4,,,0.5", "day/7,,,0.5", "day/7.mp4,0,0.1,0.5", "day/7,0,0.1,0.5"])
def test_a_numbered_video_does_not_take_its_folders_labels_along(archive, out, tmp_path, row):
    media.face_video(archive / "day/7.mp4", shift=12)
    (tmp_path / "l.csv").write_text(f"video,start_time,end_time,valence\n{row}\nday/8,,,0.2\nc.jpg,,,0.1")
    for _ in range(2):
        build(archive, out, "--labels", tmp_path / "l.csv")
        cli("forget", out, "day/7.mp4")
        assert {row["key"] for row in rows(out)["labels"]} == {"day/8", "c.jpg"}


def test_a_tag_that_only_the_erased_source_had_goes(archive, out, tmp_path):
    (tmp_path / "t.csv").write_text("video,scenes\na.mp4,clinic; room\nb.mkv,room\n")
    for _ in range(2):
        build(archive, out, "--set", "labels.format=tags", "--labels", tmp_path / "t.csv")
        cli("forget", out, "a.mp4")
        assert faceshard.open(out).vocabularies["scenes"] == {"room": 1}
        assert holding(out, "clinic") == holding(out, "a.mp4") == []


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_near_duplicates_are_asked_about(tmp_path, out, monkeypatch):
    pictures = [media.scene((160, 128), (50 + n * n % 47, 64, 70, n)) for n in range(40)]
    (tmp_path / "in").mkdir()
    for name, crf in (("first", 15), ("second", 24), ("third", 28)):
        write_film(str(tmp_path / f"in/{name}.mkv"), pictures, crf)
    options = ("--recipe", "soa", "--set", "dedup.frames=1", "--set", "flow.enabled=false")
    build(tmp_path / "in", out, *options)
    (kept,) = {row["duplicate_of"] for row in rows(out)["sources"]} - {None}
    others = sorted(names(out) - {kept})

    def after(*words, typed=None):
        shutil.rmtree(tmp_path / "trial", ignore_errors=True)
        trial = shutil.copytree(out, tmp_path / "trial")
        monkeypatch.setattr("sys.stdin", Terminal(typed) if typed else io.StringIO())
        result = cli("forget", trial, kept, *words)
        assert all(f"{name} was taken for a near-duplicate" in result.out for name in others)
        return result.status, sorted(names(trial))

    assert after() == (1, sorted(names(out)))
    assert after("--dry-run") == (0, sorted(names(out)))
    assert after("--yes") == (0, [])
    assert after(typed="y\nn\n") == (0, others[1:])
    assert after("--only") == (0, others)
    assert holding(tmp_path / "trial", kept) == []
    build(tmp_path / "in", tmp_path / "trial", *options)
    assert len(rows(tmp_path / "trial")["clips"]) == 1


def test_a_similar_video_is_asked_about_and_keeps_its_split(tmp_path, out):
    (tmp_path / "in").mkdir()
    for name, crf in (("first", 15), ("second", 24)):  # too short to be confirmed as copies
        write_film(str(tmp_path / f"in/{name}.mkv"), [media.scene((160, 128), (60, 64, 70))] * 4, crf)
    options = ("--recipe", "soa", "--set", "dedup.frames=1", "--set", "flow.enabled=false")
    build(tmp_path / "in", out, *options)
    (row,) = (row for row in rows(out)["sources"] if row["similar_to"])
    assert row["source"] in cli("forget", out, *row["similar_to"]).out
    assert cli("forget", out, *row["similar_to"], "--only").status == 0
    for _ in range(2):
        assert holding(out, *row["similar_to"]) == []
        assert rows(out)["sources"] == [row | {"similar_to": None}]
        build(tmp_path / "in", out, *options)


@pytest.mark.parametrize("text", ["", '{"na', "[]", "{}", '{"names": 3, "contents": {}}'])
def test_a_damaged_record_stops_builds(archive, out, text):
    build(archive, out)
    cli("forget", out, "a.mp4")
    (out / "__store/forgotten.json").write_text(text)
    assert "forgotten.json is damaged" in build(archive, out, expect=1).err
    assert "forgotten.json is damaged" in cli("forget", out, "c.jpg").err
    assert "a.mp4" not in names(out)
