"""Recordings that were joined end to end are read whole, and a lost stretch is not taken for a joint."""

import io

import cv2
import numpy as np
import pytest

from faceshard.workers.decode.timeline import scan
from faceshard.workers.decode.video import Video
from tests import media
from tests.media import FPS, H264, HEVC, MPEG2, MPEG4, VP8, VP9, numbered, write_video
from tests.workers.test_audio import assert_in_sync, film
from tests.workers.test_video import check

LIVE, FRAGMENTS = {"live": "1"}, {"movflags": "frag_keyframe+empty_moov"}
WMV = ("wmv2", {"b": "2000k"})


def part(path, number, codec=H264, *, seconds=0, size=None, **options):
    """Return the bytes of a recording of 16 frames, which follow on from those of the part before."""
    pictures = (numbered(16 * number + n) for n in range(16))
    pictures = [cv2.resize(each, size) if size else each for each in pictures]
    ticks = [round(seconds * FPS) + n for n in range(16)]
    return write_video(path, pictures, codec, ticks=ticks, **options).read_bytes()


def numbers_in(data):
    video = Video(io.BytesIO(data))
    return [media.read_number(frame.picture.resized(video.size)) for frame in video.frames()], video.damage


@pytest.mark.parametrize("starts", [(0, 0, 0), (0, 600, 100)], ids=["restarts", "leaps"])
@pytest.mark.parametrize(
    ("name", "codec", "muxing"),
    [
        ("live.webm", VP8, LIVE),
        ("sized.webm", VP9, None),
        ("a.mkv", H264, None),
        ("a.mp4", H264, None),
        ("fragments.mp4", H264, FRAGMENTS),
        ("indexed.mp4", H264, {"movflags": "dash+global_sidx+frag_keyframe"}),
        ("a.flv", H264, None),
        ("a.ogg", VP8, None),
        ("a.wmv", WMV, None),
        ("a.nut", H264, None),
        ("a.ts", H264, None),
        ("a.m2ts", H264, None),
        ("mpeg2.ts", MPEG2, None),
        ("a.mpg", MPEG2, None),
    ],
)
def test_every_frame_of_every_recording_is_read(tmp_path, name, codec, muxing, starts):
    path = tmp_path / name
    path.write_bytes(b"".join(part(path, n, codec, seconds=at, muxing=muxing) for n, at in enumerate(starts)))
    check(path)


@pytest.mark.parametrize(
    ("name", "codecs", "muxings"),
    [
        ("a.mkv", (H264, VP9, HEVC), (LIVE, None, LIVE)),
        ("a.mp4", (H264, HEVC, H264), (FRAGMENTS, None, None)),
        ("a.avi", (MPEG4, H264, MPEG4), (None,) * 3),
        ("codecs.ts", (H264, MPEG2, H264), (None,) * 3),
        ("ids.ts", (H264,) * 3, (None, {"mpegts_start_pid": "300"}, None)),
    ],
)
def test_recordings_may_differ_in_codec_and_size(tmp_path, name, codecs, muxings):
    path, sizes = tmp_path / name, (None, (512, 288), (384, 216))
    path.write_bytes(b"".join(part(path, n, codecs[n], size=sizes[n], muxing=muxings[n]) for n in range(3)))
    check(path)


@pytest.mark.parametrize("flags", ["empty_moov", "empty_moov+default_base_moof", "dash"])
def test_fragments_whose_clock_restarts_without_a_header(tmp_path, flags):
    path = tmp_path / "a.mp4"
    parts = [part(path, n, muxing={"movflags": f"frag_keyframe+{flags}"}) for n in range(3)]
    at = parts[0].index(b"moov") - 4
    header = at + int.from_bytes(parts[0][at : at + 4])
    path.write_bytes(parts[0] + parts[1][header:] + parts[2][header:])
    check(path)


def test_each_recording_has_its_own_rotation(tmp_path):
    first = part(tmp_path / "1.mp4", 0)
    path = write_video(tmp_path / "2.mp4", [np.rot90(numbered(n), 2).copy() for n in range(16, 48)])
    media.set_display_matrix(path, -1, 0, 0, -1)
    path.write_bytes(first + path.read_bytes())
    check(path)


def test_a_short_leap_between_transport_streams_stays_in_the_times(tmp_path):
    path = tmp_path / "a.ts"
    path.write_bytes(part(path, 0, seconds=1) + part(path, 1, seconds=6))
    check(path, range(32), [*range(16), *range(150, 166)])


@pytest.mark.parametrize(("kept", "frames"), [((0, 2, 3), 16), ((0, 1, 4), 32)])
def test_a_lost_segment_of_one_recording_is_damage(tmp_path, kept, frames):
    numbers, damage = numbers_in(b"".join(part(tmp_path / "a.ts", n, seconds=1 + 16 * n / FPS) for n in kept))
    assert damage and frames - 3 <= len(numbers) <= frames
    assert numbers == list(range(len(numbers)))


def test_a_transport_stream_that_lost_whole_groups_of_frames_is_damaged(tmp_path):
    path = write_video(tmp_path / "a.ts", ticks=[*range(24), *range(3000, 3024)])
    data, spans = path.read_bytes(), media.packet_spans(path)
    numbers, damage = numbers_in(data[: spans[12][0]] + data[spans[36][0] :])
    assert damage and numbers == list(range(len(numbers)))


def test_a_lost_fragment_of_an_mp4_is_damage_and_a_pause_is_not(tmp_path):
    muxing, ticks = {"movflags": "frag_keyframe+empty_moov+default_base_moof"}, [*range(24), *range(60, 84)]
    path = write_video(tmp_path / "a.mp4", muxing=muxing, ticks=ticks)
    check(path, ticks=ticks)
    data = path.read_bytes()
    starts = [at - 4 for at in range(len(data)) if data.startswith(b"moof", at)]
    numbers, damage = numbers_in(data[: starts[1]] + data[starts[2] :])
    assert (numbers, damage) == (list(range(12)), "a fragment is missing")


@pytest.mark.parametrize("name", ["a.webm", "a.flv", "a.mp4"])
def test_nothing_is_read_after_a_recording_that_was_cut_short(tmp_path, name):
    codec, muxing = {"a.webm": (VP8, LIVE), "a.flv": (H264, None), "a.mp4": (H264, FRAGMENTS)}[name]
    first, second = (part(tmp_path / name, n, codec, muxing=muxing) for n in (0, 1))
    numbers, damage = numbers_in(first[: len(first) * 3 // 4] + second)
    assert damage and numbers == list(range(len(numbers))) and len(numbers) < 16


def test_a_later_recording_that_cannot_be_opened_is_damage(tmp_path):
    first, second = (part(tmp_path / "a.mp4", n) for n in (0, 1))
    numbers, damage = numbers_in(first + second[: len(second) // 2])
    assert numbers == list(range(16)) and "a recording that is joined to it cannot be read" in damage


@pytest.mark.parametrize("headers", [True, False])
def test_a_joined_file_is_never_skipped_through(tmp_path, headers):
    first = part(tmp_path / "a.webm", 0, VP8, muxing=LIVE)
    second = part(tmp_path / "a.webm", 1, VP8, muxing=LIVE, fps=29, seconds=1 / FPS)
    data = first + (second if headers else second[second.index(b"\x1f\x43\xb6\x75") :])
    assert scan(Video(io.BytesIO(first)), lambda: None).stamps is not None
    assert scan(Video(io.BytesIO(data)), lambda: None).stamps is None
    video = Video(io.BytesIO(data))
    assert (len(list(video.frames())), video.damage, video.times_are_true) == (32, None, False)


@pytest.mark.parametrize(
    ("name", "picture", "sounds", "muxing"),
    [
        ("a.webm", VP8, ("libopus",) * 3, LIVE),
        ("a.mkv", H264, ("aac", "flac", "ac3"), None),
        ("a.mp4", H264, ("aac",) * 3, None),
        ("a.flv", H264, ("aac",) * 3, None),
        ("a.avi", MPEG4, ("pcm_s16le",) * 3, None),
        ("a.ogg", VP8, ("libopus",) * 3, None),
        ("a.ts", H264, ("aac", "mp2", "mp2"), None),
        ("a.mpg", MPEG2, ("mp2",) * 3, None),
    ],
)
def test_each_recordings_sound_stays_with_its_frames(tmp_path, name, picture, sounds, muxing):
    path, ends = tmp_path / name, (2.6, 1.5, 2)
    options = {"seconds": 2, "flashes": (1,), "muxing": muxing}
    shifts = (0, 0, 0) if name == "a.avi" else (0, 700, 0)
    parts = [
        film(path, sound, picture, heard=(0, end), shift=shift, **options).read_bytes()
        for sound, end, shift in zip(sounds, ends, shifts, strict=True)
    ]
    path.write_bytes(b"".join(parts))
    assert_in_sync(path, count=3)


def test_sound_that_only_a_later_recording_has(tmp_path):
    path = tmp_path / "a.mkv"
    silent = write_video(path, [np.zeros((48, 64, 3), np.uint8)] * 30).read_bytes()
    path.write_bytes(silent + film(path, "flac").read_bytes())
    assert_in_sync(path)
