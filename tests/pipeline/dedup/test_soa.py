"""De-duplication and tags through the command, with the real model, as the manual shows them."""

import os
import shlex
import shutil
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

import faceshard
from faceshard.pipeline.annotate.duplicates import confirm
from faceshard.pipeline.annotate.duplicates.judge import Judgement, Match
from faceshard.schemas.load import load_recipe
from faceshard.workers.decode.limits import BadSource
from faceshard.workers.inference.embedder import Embedder
from tests import media
from tests.assets import MEDIA, MODELS
from tests.helpers import ROOT, cli, code_blocks, last_run, rows
from tests.pipeline.dedup.footage import take

QUICK = ["--models", MODELS, "--workers", 0, "--set", "dedup.frames=1", "--set", "flow.enabled=false"]
FACES, MOUNTAIN = (cv2.imread(str(MEDIA / name)) for name in ("six_faces.jpg", "mountain.jpg"))


def blocks(page, language):
    return code_blocks((ROOT / "docs" / page).read_text(), language)


def run(command, *options):
    result = cli(*shlex.split(command)[1:], *QUICK, *options)
    assert result.status == 0, result
    return result


def video(path, photo, size=(320, 240), brighter=0, codec=media.H264):
    picture = cv2.convertScaleAbs(cv2.resize(photo, size, interpolation=cv2.INTER_AREA), beta=brighter)
    shaken = [np.roll(picture, size[0] // 32 * step, axis=1) for step in (0, 2, 1, -1, 0, 0, -2, 1, 2, 0)]
    return media.write_video(path, shaken, codec, fps=8)


def duplicates():
    tables = rows("dataset")
    found = {row["source"]: row["duplicate_of"] for row in tables["sources"] if row["duplicate_of"]}
    splits = {row["source"]: row["split"] for row in tables["sources"]}
    assert {row["source"] for row in tables["clips"]} == splits.keys() - found.keys()
    assert all(splits[name] == splits[kept] for name, kept in found.items() if kept in splits)
    return found


@pytest.fixture
def videos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, photo in {"park": FACES, "beach": MOUNTAIN, "home": media.read_portrait()}.items():
        video(tmp_path / f"videos/{name}.mp4", photo)
    return tmp_path / "videos"


@pytest.fixture
def one_camera(tmp_path, monkeypatch):
    """Give every video the same features, and return a function that films and one that builds."""
    all_alike = np.eye(1, 2048, dtype=np.float32)[0]
    monkeypatch.setattr("faceshard.pipeline.models.resnet.resnet50", lambda _: b"unused")
    monkeypatch.setattr(
        "faceshard.workers.inference.embedder.Network",
        lambda *_: SimpleNamespace(run=lambda _: [[all_alike]]),
    )
    monkeypatch.chdir(tmp_path)

    def film(name, seed, seconds=3, **options):
        media.write_video(tmp_path / f"videos/{name}.mp4", take(seed, seconds, **options), fps=8)

    def build(*options):
        run(blocks("duplicates.md", "sh")[0], "--set=splits.folds=100", "--set=clips.frames=2", *options)
        return {row["source"][:-4]: (row["split"], row["fold"]) for row in rows("dataset")["sources"]}

    return film, build


def similar():
    return {row["source"]: row["similar_to"] for row in rows("dataset")["sources"] if row["similar_to"]}


def test_takes_are_split_freely_and_similar_newcomers_follow_what_is_there(one_camera, tmp_path):
    film, build = one_camera
    for seed in range(4):
        film(f"take{seed}", seed)
    film("upload", 2, 2.5, start=0.3)
    before = build()
    assert (duplicates(), similar(), len({*before.values()})) == ({"upload.mp4": "take2.mp4"}, {}, 4)

    film("a_whole", 3, 9)
    film("a_sequel", 3, 8, start=6)
    after = build()
    assert after == before | dict.fromkeys(["a_whole", "a_sequel"], before["take3"])
    assert similar() == {"a_whole.mp4": ["take3.mp4"], "a_sequel.mp4": ["a_whole.mp4"]}
    assert [each["status"] for each in last_run(tmp_path / "dataset")["findings"]].count("similar") == 2
    assert (build(), faceshard.open("dataset").version) == (after, 2)

    (tmp_path / "videos/take3.mp4").unlink()
    assert build().items() < after.items()
    assert similar() == {"a_sequel.mp4": ["a_whole.mp4"]}


def test_takes_that_were_taken_for_copies_come_back_in_the_split_that_they_had(one_camera, monkeypatch):
    film, build = one_camera
    for seed in range(4):
        film(f"take{seed}", seed)
    film("upload", 2, 2.5)
    with monkeypatch.context() as patch:
        patch.setattr(confirm, "judge", lambda *_: Judgement(Match.COPY, 1))
        before = build("--set=dedup.threshold=0.9")
    assert len(duplicates()) == 4
    after = build("--set=dedup.threshold=0.94")
    assert duplicates() == {"upload.mp4": "take2.mp4"}
    assert after == before
    assert len({*build("--set=splits.seed=1").values()}) == 4


def test_a_video_that_was_skipped_through_is_decoded_whole_once_it_is_a_candidate(one_camera, monkeypatch):
    film, build = one_camera
    monkeypatch.setattr("faceshard.workers.decode.media._WORTH_SKIPPING_PIXELS", 0)

    def signed():
        return faceshard.open("dataset").manifest.rows("signatures")

    def unreadable(*_):
        raise BadSource("the disk is away")

    film("whole", 1, 9)
    build()
    assert signed() == 0
    film("excerpt", 1, start=4)
    with monkeypatch.context() as patch:
        patch.setattr("faceshard.workers.tasks.worker.embed_whole", unreadable)
        build()
        assert (duplicates(), similar()) == ({}, {"excerpt.mp4": ["whole.mp4"]})
    build()
    assert (duplicates(), similar(), signed()) == ({"excerpt.mp4": "whole.mp4"}, {}, 2)
    monkeypatch.setattr("faceshard.workers.tasks.worker.embed_whole", unreadable)
    build("--set=dedup.threshold=0.9", "--set=clips.quality=50")
    assert (duplicates(), signed(), cli("verify", "dataset").status) == ({"excerpt.mp4": "whole.mp4"}, 2, 0)


def test_nights(videos, tmp_path, monkeypatch):
    embedded, real = [], Embedder.features
    monkeypatch.setattr(Embedder, "features", lambda *given: embedded.append(1) or real(*given))
    plain, guarded = blocks("duplicates.md", "sh")[:2]
    video(videos / "a_small.avi", FACES, (240, 180), codec=media.MPEG4)
    for side in (64, 96):
        video(videos / f"black{side}.mp4", np.zeros_like(FACES), (side, side))
    run(plain)
    assert duplicates() == {"a_small.avi": "park.mp4"}

    embedded.clear()
    video(videos / "a_large.mp4", FACES, (640, 480), brighter=15)
    (videos / "park.mp4").rename(videos / "z.mp4")
    run(plain)
    assert (duplicates(), embedded) == ({"a_small.avi": "z.mp4", "a_large.mp4": "z.mp4"}, [1])

    (videos / "z.mp4").unlink()
    video(tmp_path / "kinetics/val/alp.mkv", MOUNTAIN, (256, 192), brighter=10)
    video(tmp_path / "ucf101/test/x.mp4", media.numbered(0))
    (tmp_path / "ucf101/test/broken.mp4").write_text("<html>")
    result = run(guarded)
    assert "broken.mp4" in result.out + result.err
    assert duplicates() == {"a_small.avi": "a_large.mp4", "beach.mp4": "reference:alp.mkv"}
    run(guarded)
    assert (len(embedded), faceshard.open("dataset").version) == (3, 3)


def test_reference_folders_are_listed_once_and_before_any_work(videos, tmp_path, monkeypatch):
    guarded = blocks("duplicates.md", "sh")[1]
    video(tmp_path / "kinetics/val/alp.mkv", MOUNTAIN)
    assert "ucf101/test: no such file or folder" in cli(*shlex.split(guarded)[1:], *QUICK).err
    assert not (tmp_path / "dataset").exists()

    video(tmp_path / "ucf101/test/x.mp4", media.numbered(0))
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda folder: listed.append(str(folder)) or scandir(folder))
    run(guarded)
    assert [listed.count(str(tmp_path / folder)) for folder in ("kinetics/val", "ucf101/test")] == [1, 1]


@pytest.mark.parametrize(
    "lost", [["ledger"], ["sources"], ["clips"], ["ledger", "sources", "clips", "embeddings"]], ids="+".join
)
def test_damage_does_not_swap_the_kept_video(tmp_path, one_camera, lost):
    command, videos = blocks("duplicates.md", "sh")[0], tmp_path / "videos"
    video(videos / "z.mp4", FACES, (64, 48))
    run(command)
    (first,) = (part for part in faceshard.open("dataset").manifest.parts if part.of("embeddings"))
    shutil.copy(videos / "z.mp4", videos / "a.mp4")
    video(videos / "large.mp4", FACES, (128, 96))
    run(command)
    before = rows("dataset")
    for table in lost:
        (tmp_path / "dataset" / first.of(table)[0].key).unlink()
    run(command)
    assert (faceshard.open("dataset").version, rows("dataset")) == (3, before)
    assert duplicates() == {"a.mp4": "z.mp4", "large.mp4": "z.mp4"}


def test_the_page_on_tags(videos, tmp_path):
    wide, long, rules = blocks("tags.md", "csv")
    (command,), (lines,), (paper,), (code,) = (
        blocks("tags.md", kind) for kind in ("sh", "jsonl", "yaml", "python")
    )
    files = {
        "tags.csv": wide + "copy.mp4,,dog,\nphoto.jpg,,dog,\n",
        "map.csv": rules,
        "long.csv": long,
        "tags.jsonl": lines,
    }
    for name, text in (files | {"paper.yaml": paper}).items():
        (tmp_path / name).write_text(text)
    video(videos / "copy.mp4", FACES, (240, 180))
    media.face_photo(videos / "photo.jpg")

    def tags():
        return [[row[task] for task in ("scenes", "objects", "actions")] for row in rows("dataset")["clips"]]

    run(command)
    exec(code, {})
    home, park = [["living room"], ["cat", "dog"], None], [["park"], ["ball", "dog"], ["playing"]]
    assert tags() == [[None, [], ["swimming"]], home, park]
    run(command.replace("tags.csv", "tags.jsonl"), "--force")
    assert tags() == [[None, [], ["swimming"]], [None] * 3, [["park"], ["ball", "dog"], None]]
    run(command.replace("tags.csv", "long.csv"), "--force")
    assert tags() == [[None] * 3, [None] * 3, [["park"], ["dog"], None]]
    assert load_recipe("paper.yaml").tags.min_count == 200
