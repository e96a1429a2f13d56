"""A dataset keeps its recipe, and no run drops a table, the splits or most labels unasked."""

import random

import pytest

import faceshard
from faceshard.schemas.load import built_in_recipes, changed_recipe, load_recipe
from tests import media
from tests.helpers import build, last_run, rows, writable
from tests.pipeline.test_steps import CHOICES

SPLITS = ("--set", "splits.train=70", "--set", "splits.test=30")


def again(sources, out, *options, expect=0):
    return build(sources, out, *options, expect=expect, recipe=None)


def table(path, *lines):
    path.write_text("\n".join(lines))
    return "--labels", path


def test_a_run_that_names_no_recipe_keeps_the_stored_one(archive, out):
    again(archive, out, "--set", "faces.size=48", *SPLITS)
    before = rows(out)["faces"]
    assert "up to date" in again(archive, out).out
    media.face_photo(archive / "new.jpg", shift=3)
    assert "1 added\n" in again(archive, out, "--dry-run").out
    again(archive, out)
    assert [face for face in rows(out)["faces"] if face["source"] != "new.jpg"] == before

    for setting, reason in (("64", "from 48 to 64"), ("Default", "from 64 to 112")):
        again(archive, out, "--set", f"faces.size={setting}")
        assert last_run(out)["reasons"] == [f"faces.size changed {reason}"]
    again(archive, out, "--set", "splits=default", "--force")
    assert {face["split"] for face in rows(out)["faces"]} == {None}


@pytest.mark.parametrize("name", built_in_recipes())
def test_settings_given_one_night_at_a_time_add_up(name):
    chooser, recipe, given = random.Random(name), load_recipe(name), []
    models = {"detector.model": ("ssh", "buffalo_m", "retinaface_r50"), "detector.min_score": (0.6,)}
    for key, values in chooser.choices(list((CHOICES | models).items()), k=40):
        setting = f"{key}={chooser.choice([*values, 'default'][: len(values) + (key != 'detector.model')])}"
        try:
            at_once = load_recipe(name, [*given, setting])
        except faceshard.UsageError:
            continue
        recipe, given = changed_recipe(recipe, [setting]), [*given, setting]
        assert recipe.stored() == at_once.stored(), given
    assert len(given) > 20


def test_a_stored_path_is_found_from_another_folder(archive, out, tmp_path, monkeypatch):
    labels = table(tmp_path / "labels.csv", "video,valence", "a.mp4,0.5")
    (tmp_path / "people.csv").write_text("video,choice\na.mp4,any\n")
    monkeypatch.chdir(tmp_path)
    again(archive, out, *labels, "--set", "join.people=people.csv")
    monkeypatch.chdir(archive)
    assert "up to date" in again(archive, out, *labels).out


def test_a_lost_recipe_is_not_replaced_by_the_defaults(archive, out):
    again(archive, out, *SPLITS)
    writable(out / "__store/versions/1.json").write_text("{")
    assert "--recipe" in again(archive, out, expect=2).err
    build(archive, out, *SPLITS)
    assert all(face["split"] for face in rows(out)["faces"])


@pytest.mark.parametrize(
    ("first", "then", "cause"),
    [
        ((), ("--recipe", "soa", "--set", "dedup.enabled=false"), "drop the tables frames, faces"),
        (("--set", "clips.mode=windows", "--set", "clips.frames=4"), (), "drop the table clips"),
        (SPLITS, (), "has splits"),
        (("--set", "splits.folds=2"), (), "has folds"),
    ],
)
def test_another_recipe_drops_nothing_unasked(archive, out, first, then, cause):
    build(archive, out, *first)
    for options in (("--dry-run",), ()):
        assert cause in build(archive, out, *then, *options, expect=1).err
    assert (faceshard.open(out).version, last_run(out)["outcome"]) == (1, "refused")
    build(archive, out, *then, "--force")
    assert faceshard.open(out).version == 2


FULL = ("video,valence,arousal,split", "a,0.1,0,train", "b,0.2,0,test", "c,0.3,0,val")


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ((FULL[0], FULL[3]), "2 of 3 sources would lose their labels"),
        (
            ("video,frame,valence,arousal,split", "a,0,0,0,train", "b,0,0,0,test", "c,,0,0,val"),
            "label values would be lost",
        ),
        (
            ("video,expression,split", "a,neutral,train", "b,anger,test", "c,fear,val"),
            "label values would be lost",
        ),
        (("video,valence,arousal", "a,0.1,0", "b,0.2,0", "c,0.3,0"), "splits would be lost"),
    ],
)
def test_another_label_file_drops_little_unasked(archive, out, tmp_path, lines, cause):
    build(archive, out, *table(tmp_path / "full.csv", *FULL))
    before = rows(out)
    assert cause in build(archive, out, *table(tmp_path / "new.csv", *lines), expect=1).err
    build(archive, out, "--labels", tmp_path / "full.csv")
    assert rows(out) == before
    build(archive, out, "--labels", tmp_path / "new.csv", "--force")
    assert rows(out) != before


def test_corrected_labels_and_those_of_a_deleted_source_are_no_loss(archive, out, tmp_path):
    build(archive, out, *table(tmp_path / "l.csv", "video,valence", "a,0.1", "c,0.3"))
    (archive / "a.mp4").unlink()
    build(archive, out, *table(tmp_path / "l.csv", "video,valence", "c,-0.3"))
    assert [row["valence"] for row in rows(out)["labels"]] == [-0.3]


def test_one_label_for_the_whole_video_replaces_those_of_its_frames(archive, out, tmp_path):
    build(archive, out, *table(tmp_path / "l.csv", "video,frame,valence", *(f"a,{n},0.1" for n in range(8))))
    build(archive, out, *table(tmp_path / "l.csv", "video,valence", "a,0.1"))
    assert len(rows(out)["labels"]) == 1


def test_emptied_tags_are_a_loss(archive, out, tmp_path):
    tags = "--set", "labels.format=tags"
    build(archive, out, *tags, *table(tmp_path / "t.csv", "video,scenes,actions", "a,room,", "b,yard,"))
    lines = "video,scenes,actions", "a,,talking", "b,,singing"
    assert (
        "tags would be lost" in build(archive, out, *tags, *table(tmp_path / "t.csv", *lines), expect=1).err
    )
