"""Seeking gives a straight decode's frames, or is not done."""

import io

import av
import numpy as np
import pytest

from faceshard.workers.decode.picture import Picture
from faceshard.workers.decode.timeline import IndexMismatch, frames_at, scan
from faceshard.workers.decode.video import Video
from tests import media
from tests.media import AV1, H264, HEVC, MPEG2, VP8, VP9, write_video

OPEN_GOP = ("libx264", {"preset": "veryfast", "x264-params": "keyint=12:bframes=4:b-adapt=0:open-gop=1"})
OPEN_HEVC = (
    "libx265",
    {"preset": "ultrafast", "x265-params": "keyint=12:open-gop=1:pools=none:log-level=none"},
)


def opened(path):
    return Video(io.BytesIO(path.read_bytes()))


def index_of(path):
    return scan(opened(path), lambda: None)


def seen(frames):
    return {frame.index: (frame.time, frame.picture.scaled((64, 36)).tobytes()) for frame in frames}


def check(path):
    index, straight = index_of(path), seen(opened(path).frames())
    assert index.timeline.times.tolist() == [time for time, _ in straight.values()]
    for wanted in ([23, 24, 25], [24], [3, 38], [len(straight) - 1]):
        sought = seen(frames_at(opened(path), index, wanted))
        assert sought.items() <= straight.items()
        assert list(sought) == wanted


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", OPEN_GOP, {}),
        ("a.mkv", OPEN_GOP, {}),
        ("a.mov", OPEN_HEVC, {}),
        ("a.webm", VP9, {}),
        ("av1.mp4", AV1, {}),
        ("live.webm", VP8, {"muxing": {"live": "1"}}),
        ("pieces.mp4", H264, {"muxing": {"movflags": "frag_keyframe+empty_moov"}}),
        ("variable.mp4", H264, {"ticks": [*range(16), *range(16, 64, 3), *range(64, 80)]}),
    ],
)
def test_sought_frames_are_a_straight_decodes(tmp_path, name, codec, options):
    check(write_video(tmp_path / name, codec=codec, **options))


@pytest.mark.parametrize(
    ("codec", "pixels"),
    [
        (("prores", {}), "yuv422p10le"),
        (("dnxhd", {"profile": "dnxhr_lb"}), "yuv422p"),
        (("mjpeg", {}), "yuvj420p"),
    ],
)
def test_codecs_of_keyframes_alone_are_sought_unless_the_file_has_a_hole(tmp_path, codec, pixels):
    check(path := write_video(tmp_path / "a.mov", codec=codec, pix_fmt=pixels))
    data, spans = path.read_bytes(), media.packet_spans(path)
    start, end = (position + size // 2 for position, size in (spans[10], spans[14]))
    path.write_bytes(data[:start] + bytes(end - start) + data[end:])
    index = index_of(path)
    assert (index.stamps, len(index.timeline.times), len(seen(opened(path).frames()))) == (None, 10, 10)


def test_a_long_way_from_the_keyframe(tmp_path):
    codec = ("libx264", {"preset": "veryfast", "x264-params": "bframes=7:b-adapt=0:scenecut=0"})
    check(write_video(tmp_path / "a.mp4", codec=codec))


@pytest.mark.parametrize("shift", [-0.2, 5])
def test_an_edit_list_or_a_late_start(tmp_path, shift):
    check(media.remux(write_video(tmp_path / "a.mp4"), tmp_path / "b.mp4", shift_seconds=shift))


@pytest.mark.parametrize("name", ["b.mp4", "b.mkv"])
def test_a_video_stamped_in_the_order_of_decoding_is_not_sought_in(tmp_path, name):
    index = index_of(media.copied_from_a_bare_stream(write_video(tmp_path / "a.mp4"), tmp_path / name))
    assert (len(index.timeline.times), index.stamps) == (48, None)


def test_a_vp8_packet_that_shows_nothing_is_no_frame(tmp_path):
    plain = write_video(tmp_path / "a.webm", codec=VP8)
    with av.open(str(plain)) as old, av.open(str(tmp_path / "b.webm"), "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for number, packet in enumerate(each for each in old.demux() if each.size):
            data = bytearray(packet)
            data[0] &= 0xEF if number == 5 else 0xFF
            packet.update(bytes(data))
            packet.stream = stream
            new.mux(packet)
    assert len(index_of(tmp_path / "b.webm").stamps) == 47
    check(tmp_path / "b.webm")


@pytest.mark.parametrize(("name", "codec"), [("a.avi", H264), ("a.ts", HEVC), ("a.mkv", MPEG2)])
def test_other_formats_give_a_length_but_are_never_sought(tmp_path, name, codec):
    index = index_of(write_video(tmp_path / name, codec=codec))
    assert index.stamps is None
    assert index.timeline.times == pytest.approx(np.arange(48) / 30, abs=0.002)


@pytest.mark.parametrize(("codec", "lost"), [(H264, 0), (H264, 30), (HEVC, 26)])
def test_a_packet_that_gives_no_frame_is_noticed(tmp_path, monkeypatch, codec, lost):
    path = write_video(tmp_path / "a.mp4", codec=codec)
    index = index_of(path)
    monkeypatch.setattr(
        "faceshard.workers.decode.damage.IntactFrames._in_order",
        lambda _, run: (frame for frame in run if frame.pts != index.stamps[lost]),
    )
    with pytest.raises(IndexMismatch):
        list(frames_at(opened(path), index, [30]))


@pytest.mark.parametrize("from_video", [False, True])
def test_scaling_does_not_alias(tmp_path, from_video):
    def contrast(cycles_per_output_pixel):
        wave = 127.5 + 100 * np.sin(2 * np.pi * np.arange(640) * cycles_per_output_pixel * 171 / 640)
        pixels = np.ascontiguousarray(np.broadcast_to(wave.astype(np.uint8)[:, None], (96, 640, 3)))
        picture = Picture.of(pixels)
        if from_video:
            picture = next(opened(write_video(tmp_path / "a.mkv", [pixels], ("ffv1", {}))).frames()).picture
        return picture.scaled((171, 128)).std() / wave.std()

    assert contrast(0.9) < 0.2  # plain bilinear sampling keeps four fifths
    assert contrast(0.1) > 0.9
