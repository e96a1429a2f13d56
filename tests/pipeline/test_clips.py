"""Clips, from the command to the rows."""

import io
import os
import re
import shlex
import wave
from fractions import Fraction

import av
import cv2
import numpy as np
import pyarrow.parquet as pq
import pytest

import faceshard
from faceshard.schemas.load import load_recipe
from faceshard.schemas.recipe import Recipe
from faceshard.workers.decode.colour import PictureMaker
from faceshard.workers.decode.source import Source, listed
from faceshard.workers.extract import embed_whole
from faceshard.workers.tasks.meter import Meter
from tests import assets, media
from tests.helpers import ROOT, build, cli, code_blocks, rows

SOA = ("--recipe", "soa", "--set", "dedup.enabled=false")


def sets(*settings):
    return [f"--set={setting}" for setting in settings]


def clips_of(sources, out, *settings):
    build(sources, out, *SOA, *sets(*settings))
    return sorted(rows(out)["clips"], key=lambda clip: (clip["source"], clip["start_frame"]))


def decoded(data):
    return cv2.imdecode(np.frombuffer(data, np.uint8), 1)


def numbers(clip):
    return [media.read_number(decoded(picture)) for picture in clip["rgb"]]


@pytest.fixture
def always_seek(monkeypatch):
    monkeypatch.setattr("faceshard.workers.decode.media._WORTH_SKIPPING_PIXELS", 0)


@pytest.fixture
def decodes(monkeypatch):
    """Grows with every frame that is decoded."""
    seen, real = [], PictureMaker.picture
    monkeypatch.setattr(PictureMaker, "picture", lambda self, frame: seen.append(1) or real(self, frame))
    return seen


def test_soa_needs_no_model_and_keeps_a_short_video_whole(tmp_path, out):
    media.write_video(tmp_path / "in/a.mp4")
    media.face_photo(tmp_path / "in/b.jpg")
    assert cli("build", tmp_path / "in", "--out", out, "--workers", 0, *SOA).status == 0
    tables = rows(out)
    (clip,), (video, photo) = tables["clips"], tables["sources"]
    assert "faces" not in tables
    assert (video["frames"], video["header_frames"], video["clips"], photo["clips"]) == (48, 48, 1, 0)
    assert numbers(clip) == clip["frames"] == list(range(48))
    assert (clip["start_frame"], clip["length"], clip["fps"], clip["audio"]) == (0, 48, 30, None)
    assert clip["split"] == video["split"] is not None
    assert decoded(clip["rgb"][0]).shape == (128, 171, 3)
    flow = np.array([faceshard.decode_flow(item) for item in clip["flow"]])
    assert flow.shape == (47, 128, 171, 2)
    assert np.median(flow[:, 45:85], axis=(0, 1, 2)) == pytest.approx((171 / 256, 0), abs=0.06)


def test_seeking_changes_nothing_but_the_work(tmp_path, always_seek, decodes):
    video = media.write_video(tmp_path / "a.mp4", map(media.numbered, range(120)))
    starts = set()
    for seed in range(3):
        settings = "clips.seconds=0.3", f"clips.seed={seed}"
        decodes.clear()
        (clip,) = clips_of(video, tmp_path / "sought", *settings)
        assert len(decodes) <= 9 + 24
        assert numbers(clip) == list(range(clip["start_frame"], clip["start_frame"] + 9))
        assert clips_of(video, tmp_path / "straight", *settings, "clips.seek=false") == [clip]
        assert rows(tmp_path / "sought") == rows(tmp_path / "straight")
        starts.add(clip["start_frame"])
    assert len(starts) > 1


def test_decord_reads_the_frames_when_asked(tmp_path, out, always_seek):
    video = media.remux(media.write_video(tmp_path / "a.mp4"), tmp_path / "trimmed.mp4", shift_seconds=-0.2)
    (clip,) = clips_of(video, out, "decode.decoder=decord", "flow.enabled=false")
    assert numbers(clip) == [*range(6, 48), *[47] * 6]  # its mistake on an edit list


def test_a_turned_video_is_upright(tmp_path, out):
    video = media.write_video(tmp_path / "a.mp4", [np.rot90(media.numbered(n)).copy() for n in range(3)])
    media.set_display_matrix(video, 0, 1, -1, 0)
    (clip,) = clips_of(
        video, out, "clips.format=png", "clips.width=128", "clips.height=72", "flow.enabled=no"
    )
    assert (numbers(clip), clip["flow"], clip["rgb"][0][1:4]) == ([0, 1, 2], None, b"PNG")
    assert media.colour_error(decoded(clip["rgb"][0])) <= 8


@pytest.mark.parametrize("filler", [b"\0", b"\xa5"], ids=["in the packets", "only for the decoder"])
def test_a_damaged_videos_clip_lies_in_its_intact_frames(tmp_path, out, filler):
    video = media.write_video(tmp_path / "a.mp4", map(media.numbered, range(120)))
    data, (position, size) = bytearray(video.read_bytes()), media.packet_spans(video)[12]
    data[position : position + size] = filler * size
    video.write_bytes(data)
    (clip,) = clips_of(video, out, "clips.frames=10")
    (source,) = rows(out)["sources"]
    assert (source["status"], source["frames"], clip["length"]) == ("partial", 12, 10)
    assert numbers(clip) == clip["frames"]


def test_damage_met_after_a_seek_falls_back_to_a_straight_decode(tmp_path, out, always_seek):
    video = media.write_video(tmp_path / "a.mp4", map(media.numbered, range(120)))
    data = bytearray(video.read_bytes())
    for position, size in media.packet_spans(video)[12:]:
        data[position : position + size] = b"\xa5" * size
    video.write_bytes(data)
    (clip,) = clips_of(video, out, "clips.frames=13")
    assert numbers(clip) == list(range(12))
    assert [(row["status"], row["frames"]) for row in rows(out)["sources"]] == [("partial", 12)]


def test_numbered_pictures_have_no_flow_across_a_gap(tmp_path, out):
    (tmp_path / "take").mkdir()
    for number in (1, 2, 3, 7, 8, 9, 10, 11):
        cv2.imwrite(str(tmp_path / f"take/{number}.png"), media.numbered(number))
    (tmp_path / "take/10.png").write_bytes(b"spoiled")
    clips = clips_of(tmp_path / "take", out, "decode.sequences=true", "clips.mode=windows")
    assert [(numbers(clip), len(clip["flow"])) for clip in clips] == [
        ([1, 2, 3], 2),
        ([7, 8, 9], 2),
        ([11], 0),
    ]
    assert [clip["frames"] for clip in clips_of(tmp_path / "take", out, "decode.sequences=true")] == [
        [1, 2, 3]
    ]


def flash_and_beep(path, codec):
    """The video starts 0.4 s after the sound, and both mark every twentieth frame."""
    with av.open(str(path), "w") as container:
        video = container.add_stream("libx264", 25, width=64, height=48)
        sound = container.add_stream(codec, 48_000, layout="mono")
        samples = np.zeros((1, 48_000 * 3), np.float32)
        for n in range(60):
            frame = av.VideoFrame.from_ndarray(np.full((48, 64, 3), 255 * (n % 20 == 10), np.uint8), "bgr24")
            frame.pts, frame.time_base = n + 10, Fraction(1, 25)
            container.mux(video.encode(frame))
            samples[0, (n + 10) * 1920 :][:1920] = 0.8 * np.sin(np.arange(1920) / 6) * (n % 20 == 10)
        frame = av.AudioFrame.from_ndarray(samples, "fltp", "mono")
        frame.sample_rate, frame.pts = 48_000, 0
        container.mux(video.encode() + sound.encode(frame) + sound.encode())


def beep_and_length(audio):
    with wave.open(io.BytesIO(audio["bytes"])) as file:
        assert (file.getframerate(), file.getnchannels()) == (16_000, 1)
        samples = np.frombuffer(file.readframes(-1), "<i2")
    return np.argmax(np.abs(samples) > 10_000) / 16_000, len(samples) / 16_000


@pytest.mark.parametrize(
    "settings",
    [("clips.mode=windows", "clips.hop=0.68"), ("clips.mode=windows", "clips.fps=50"), ("clips.seed=1",)],
)
def test_a_flash_and_its_beep_coincide(tmp_path, out, always_seek, settings):
    media.write_video(tmp_path / "in/silent.mp4", [media.numbered(0)] * 2)
    for name, codec in (("a.mp4", "aac"), ("b.mkv", "flac"), ("c.ts", "mp2")):
        flash_and_beep(tmp_path / "in" / name, codec)
    *heard, silent = clips_of(tmp_path / "in", out, "audio.mode=clips", "clips.seconds=0.8", *settings)
    assert (silent["source"], silent["audio"]) == ("silent.mp4", None)
    assert len({clip["source"] for clip in heard}) == 3
    for clip in heard:
        flash = np.argmax([decoded(picture).mean() > 128 for picture in clip["rgb"]]) / clip["fps"]
        assert beep_and_length(clip["audio"]) == pytest.approx((flash, 0.8), abs=0.005)


def test_sound_for_a_whole_source(tmp_path, out, always_seek):
    media.write_video(tmp_path / "in/silent.mp4", [media.numbered(0)] * 2)
    flash_and_beep(tmp_path / "in/a.mp4", "aac")
    for mode in ("random", "none"):
        build(
            tmp_path / "in",
            out,
            *SOA,
            "--force",
            *sets("audio.mode=source", "clips.frames=2", f"clips.mode={mode}"),
        )
        (row,) = rows(out)["audio"]
        assert (row["start_time"], *beep_and_length(row["audio"])) == pytest.approx((0, 0.4, 2.4), abs=0.005)


def test_a_wild_timestamp_is_not_filled_with_frames(tmp_path, out):
    video = media.write_video(tmp_path / "a.mkv", [media.numbered(0)] * 3, media.VP8, ticks=[0, 1, 300_000])
    result = build(video, out, *SOA, *sets("clips.mode=windows", "clips.fps=30"), expect=1)
    assert "10,000 s between two frames is past the limit of 3,600 s" in result.out


class Reader:
    """An embedder whose features are the frames' numbers."""

    def __init__(self, *_):
        pass

    def view(self, picture):
        return media.read_number(picture.scaled(picture.size))

    def features(self, views):
        return np.array([*views, *[0] * (2048 - len(views))], np.float32)


@pytest.mark.parametrize(("name", "step"), [("a.mp4", 1), ("slower.mp4", 3), ("a.avi", 1)])
def test_features_show_the_same_moments_at_any_rate(tmp_path, name, step):
    path = media.write_video(tmp_path / name, map(media.numbered, range(0, 48, step)), fps=30 // step)
    features, _ = embed_whole(
        Source(name, str(path), "video", *listed(str(path))), Recipe(), Reader(), Meter()
    )
    assert features[:8].tolist() == list(range(3, 48, 6))


def test_one_decode_serves_faces_a_clip_and_features(tmp_path, out, monkeypatch, decodes):
    monkeypatch.setattr("faceshard.workers.inference.models.Embedder", Reader)
    monkeypatch.setattr(Reader, "view", lambda *_: 1)
    build(
        media.face_video(tmp_path / "a.mp4", 12),
        out,
        *sets("clips.mode=random", "clips.frames=4", "dedup.enabled=1"),
    )
    tables = rows(out)
    assert (len(tables["faces"]), tables["clips"][0]["length"], len(decodes)) == (12, 4, 12)
    assert len(pq.read_table(next(out.rglob("*embeddings*")))) == 1


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    """One person shakes and is unseen in frame 12. Another is still until the cut at 20."""

    def picture(n):
        faces = [((55 if n < 20 else 125) + 4 * (n % 2), 64, 64)] * (n != 12) + [(195, 64, 64)] * (n < 20)
        return media.scene((256, 128), *faces, grey=90 if n < 20 else 220)

    return media.write_video(tmp_path_factory.mktemp("people") / "a.mp4", map(picture, range(26)))


def test_face_clips_follow_tracks_and_stop_at_gaps_and_cuts(people, out):
    build(people, out, *sets("clips.mode=faces", "clips.frames=8", "faces.smooth=true", "faces.size=96"))
    tables = rows(out)
    spans = [(clip["track"], clip["start_frame"], clip["length"]) for clip in tables["clips"]]
    assert sorted(spans) == [(0, 0, 8), (0, 4, 8), (0, 13, 7), (1, 0, 8), (1, 8, 8), (1, 12, 8), (2, 20, 6)]
    faces = {(face["track"], face["frame"]): face for face in tables["faces"]}
    for clip in tables["clips"]:
        assert clip["rgb"] == [faces[clip["track"], n]["aligned"]["bytes"] for n in clip["frames"]]
        flow = np.array([faceshard.decode_flow(item) for item in clip["flow"]])
        assert flow.shape == (clip["length"] - 1, 96, 96, 2)
        assert np.abs(flow[:, 30:80, 25:70]).mean() < 0.2  # the 4-pixel shake is aligned away
    assert all(np.abs(np.subtract(f["landmarks"], f["raw_landmarks"])).max() < 3 for f in faces.values())


def test_cropping_again_gives_a_fresh_builds_rows(people, tmp_path, out, detections):
    build(people, out, *sets("clips.mode=faces"))
    first = rows(out)
    assert {face["raw_landmarks"] for face in first["faces"]} == {None}
    changed = sets("clips.mode=faces", "faces.size=64", "faces.smooth=true", "faces.smooth_seconds=0.1")
    build(people, tmp_path / "fresh", *changed)
    detections.clear()
    build(people, out, *changed)
    assert rows(out) == rows(tmp_path / "fresh")
    build(people, out, *sets("clips.mode=faces"))
    assert (rows(out), detections) == (first, [])

    build(people, tmp_path / "plain")
    assert rows(tmp_path / "plain")["faces"] == first["faces"]


def test_face_clips_without_the_faces_table_follow_its_size(tmp_path, out):
    video = media.face_video(tmp_path / "a.mp4", 4)
    for size in (48, 64):
        (clip,) = clips_of(video, out, "clips.mode=faces", f"faces.size={size}")
        assert (clip["length"], decoded(clip["rgb"][0]).shape) == (4, (size, size, 3))


def test_damaged_landmarks_are_not_cropped_again(tmp_path, out):
    video = media.face_video(tmp_path / "a.mp4", 3)
    build(video, out)
    good = [face["landmarks"] for face in rows(out)["faces"]]
    (shard,) = out.rglob("*.faces.shard")
    before = shard.stat()
    shard.chmod(0o644)
    shard.write_bytes(shard.read_bytes().replace(np.float32(good[0][0]).tobytes(), np.float32(9).tobytes()))
    os.utime(shard, ns=(before.st_atime_ns, before.st_mtime_ns))  # as when a disk decays
    assert "is damaged" in build(video, out, "--set=faces.size=64", expect=1).err
    build(video, out, "--set=faces.size=64")
    assert [face["landmarks"] for face in rows(out)["faces"]] == good


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    page = (ROOT / "docs/clips.md").read_text() + (ROOT / "docs/faces.md").read_text()
    media.face_video(tmp_path / "videos/a.mp4", 4)
    monkeypatch.chdir(tmp_path)
    for command in re.findall(r"^faceshard (build .*)", page, re.MULTILINE):
        assert cli(*shlex.split(command), "--workers", 0, "--models", assets.MODELS).status == 0
    for text in code_blocks(page, "yaml"):
        (tmp_path / "r.yaml").write_text(text)
        assert load_recipe("r.yaml").clips.mode != "none"
    names = {}
    for code in code_blocks(page, "python"):
        exec(code, names)
    assert (names["picture"].size, names["flow"].shape, len(names["clear"])) == ((171, 128), (128, 171, 2), 4)
