"""A video's frames are what a player shows: in shape through every change, and without what is hidden."""

import io
import struct
from contextlib import closing
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from av.bitstream import BitStreamFilterContext
from av.stream import Disposition
from hypothesis import given, settings
from hypothesis import strategies as st

import faceshard
from faceshard.workers.decode.decord import DecordVideo
from faceshard.workers.decode.limits import BadSource
from faceshard.workers.decode.picture import Orientation, Picture, StoredArray
from faceshard.workers.decode.video import Video
from tests import media
from tests.helpers import build
from tests.media import H264, HEVC, MPEG2, VP8, VP9, numbered, write_video
from tests.workers.test_joined import LIVE, part
from tests.workers.test_video import SIZE, check

FFV1 = ("ffv1", {})


def pictures_of(path):
    return [frame.picture for frame in Video(io.BytesIO(path.read_bytes())).frames()]


def refused_by_decord(path):
    with path.open("rb") as file, closing(DecordVideo(file)) as video:
        with pytest.raises(BadSource, match="to `pyav`") as caught:
            list(video.frames())
        return str(caught.value)


def changing(path, codec, before=None, **after):
    """Write one stream whose settings change at frame 16."""
    first = part(path, 0, codec, seconds=1, **before or {})
    path.write_bytes(first + part(path, 1, codec, seconds=1 + 16 / media.FPS, **after))
    return path


def test_frames_of_another_shape_are_fitted_between_black_bars(tmp_path):
    path = changing(tmp_path / "a.ts", H264, size=(288, 288))
    for number, picture in list(enumerate(pictures_of(path)))[16:]:
        warped = picture.warp(np.eye(2, 3), SIZE[1], smooth=True, width=SIZE[0])
        for pixels in picture.resized(SIZE), picture.scaled(SIZE), picture.converted().resized(SIZE), warped:
            assert media.read_number(pixels[:, 56:200]) == number
            assert not pixels[:, :55].any() and not pixels[:, 201:].any()
        assert not picture.thumbnail[:, :14].any() and picture.thumbnail[:, 14].all()
    assert "shape" in refused_by_decord(path)


@settings(max_examples=40)
@given(st.tuples(*[st.integers(40, 200)] * 2, *[st.integers(120, 300)] * 2), st.tuples(*[st.booleans()] * 3))
def test_every_view_of_a_fitted_picture_has_a_round_spot_in_the_same_place(sides, turn):
    stored, size, turn = np.zeros((sides[1], sides[0], 3), np.uint8), sides[2:], Orientation(*turn)
    cv2.circle(stored, (16, 18), 14, (255, 255, 255), -1)
    picture = Picture(turn.swap(sides[:2]), StoredArray(stored), turn).fitted(size)
    views = (
        picture.resized(size),
        picture.scaled(size),
        picture.warp(np.eye(2, 3), size[1], smooth=True, width=size[0]),
    )
    spots = [cv2.moments(view[..., 0]) for view in views]
    centres = [(spot["m10"] / spot["m00"], spot["m01"] / spot["m00"]) for spot in spots]
    assert np.ptp(centres, axis=0).max() < 0.75
    assert all(0.8 < spot["mu20"] / spot["mu02"] < 1.25 for spot in spots)


def test_a_crop_of_a_fitted_frame_has_all_its_detail():
    stored = np.random.default_rng(0).integers(0, 256, (400, 200, 3), np.uint8)
    back_to_stored = np.array([[4, 0, 1.5 - 4 * 75], [0, 4, 1.5]])
    assert np.array_equal(
        Picture.of(stored).fitted((200, 100)).warp(back_to_stored, 400, smooth=True, width=200), stored
    )


@pytest.mark.parametrize("codec", [H264, HEVC, MPEG2, media.MPEG4])
def test_the_shape_of_a_pixel_may_change(tmp_path, codec):
    check(changing(tmp_path / "a.ts", codec, size=(192, 144), sample_aspect_ratio=Fraction(4, 3)), range(32))
    path = changing(tmp_path / "a.ts", codec, sample_aspect_ratio=Fraction(3, 4))
    assert [picture.has_bars for picture in pictures_of(path)] == [False] * 16 + [True] * 16


@pytest.mark.parametrize("flags", ["", ":interlaced=1"])
@pytest.mark.parametrize(
    "after",
    [
        {"colorspace": 1, "convert": {"dst_colorspace": "ITU709"}},
        {"color_range": 2, "convert": {"dst_color_range": "JPEG"}},
        {"pix_fmt": "yuv422p10le"},
    ],
)
def test_the_coding_of_colour_may_change(tmp_path, after, flags):
    codec = "libx264", H264[1] | {"x264-params": H264[1]["x264-params"] + flags}
    path = changing(tmp_path / "a.ts", codec, **after)
    check(path, range(32))
    path.write_bytes(path.read_bytes() + part(path, 2, codec, seconds=1 + 32 / media.FPS))
    check(path)
    assert flags or "colour" in refused_by_decord(path)


def test_a_message_in_the_stream_turns_the_frames_that_follow_it(tmp_path):
    turned = write_video(tmp_path / "2.h264", [np.rot90(numbered(n)).copy() for n in range(16, 32)])
    with av.open(str(turned)) as container:
        turn = BitStreamFilterContext(
            "h264_metadata=display_orientation=insert:rotate=-90", container.streams[0]
        )
        middle = b"".join(bytes(new) for old in container.demux() if old.size for new in turn.filter(old))
    path = tmp_path / "a.h264"
    path.write_bytes(part(path, 0) + middle + part(path, 2))
    check(path)
    path.write_bytes(middle)
    check(path, range(16, 32))


def test_a_wide_gamut_video_has_its_colours(tmp_path):
    path = write_video(
        tmp_path / "a.mkv", [media.in_display_p3(numbered(n)) for n in range(2)], color_primaries=12
    )
    check(path, range(2))


def framed(number):
    """Return a numbered frame with 32 more columns on its left, 8 on its right and 16 more rows below."""
    return cv2.copyMakeBorder(numbered(number), 0, 16, 32, 8, cv2.BORDER_CONSTANT, value=(255, 0, 255))


@pytest.mark.parametrize("upside_down", [False, True])
def test_only_the_clean_aperture_is_shown(tmp_path, upside_down):
    path = write_video(tmp_path / "a.mov", [np.rot90(framed(n), 2 * upside_down).copy() for n in range(4)])
    sign, data = -1 if upside_down else 1, bytearray(path.read_bytes())
    aperture = struct.pack(">I4s8i", 40, b"clap", 256, 1, 144, 1, 24 * sign, 2, -8 * sign, 1)
    at = data.rindex(b"moov") - 4
    for parent in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        at = data.index(parent, at) - 4
        struct.pack_into(">I", data, at, struct.unpack_from(">I", data, at)[0] + len(aperture))
    at = data.index(b"avcC", at) - 4
    path.write_bytes(data[:at] + aperture + data[at:])
    media.set_display_matrix(path, sign, 0, 0, sign)
    check(path, range(4))
    picture, plain = pictures_of(path)[0], pictures_of(write_video(tmp_path / "b.mov", [numbered(0)]))[0]
    assert media.read_number(picture.scaled((128, 72))) == 0
    assert cv2.absdiff(picture.thumbnail, plain.thumbnail).mean() < 3
    assert not picture.warp(np.array([[1.0, 0, 20], [0, 1, 0]]), 19, smooth=True).any()
    assert "crops" in refused_by_decord(path)


def test_matroskas_crop_is_applied(tmp_path):
    path = write_video(
        tmp_path / "a.mkv", map(framed, range(4)), colorspace=6, color_primaries=6, color_trc=6
    )
    data = bytearray(path.read_bytes())
    at = data.index(b"\x55\xb0")  # the crop takes the place of the colour tags
    spare = 3 + data[at + 2] % 128 - 12
    data[at : at + 12 + spare] = (
        b"\x54\xcc\x81\x20\x54\xdd\x81\x08\x54\xaa\x81\x10\xec" + bytes([126 + spare]) + bytes(spare - 2)
    )
    path.write_bytes(data)
    check(path, range(4))


def with_alpha(path, codec, pixel_format, alpha):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(
            codec[0], 30, dict(codec[1]), width=256, height=144, pix_fmt=pixel_format
        )
        for number in range(3):
            container.mux(
                stream.encode(av.VideoFrame.from_ndarray(np.dstack([numbered(number), alpha]), "bgra"))
            )
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format"),
    [
        ("a.mov", ("prores_ks", {}), "yuva444p10le"),
        ("a.mov", ("qtrle", {}), "argb"),
        ("a.mkv", FFV1, "yuva420p"),
        ("a.webm", ("libvpx", VP8[1] | {"auto-alt-ref": "0"}), "yuva420p"),
        ("a.webm", VP9, "yuva420p"),
    ],
)
def test_a_transparent_video_is_shown_on_white(tmp_path, name, codec, pixel_format):
    alpha = np.full((144, 256), 255, np.uint8)
    alpha[32:112, :128], alpha[112:, :64] = 0, 128
    for number, picture in enumerate(pictures_of(with_alpha(tmp_path / name, codec, pixel_format, alpha))):
        pixels = picture.resized(SIZE)
        assert media.read_number(pixels) == number
        assert pixels[40:104, :120].min() > 245 and picture.thumbnail[16:32, :28].min() > 245
        assert pixels[132, 32] == pytest.approx(media.PATCHES[0] / 2 + 127, abs=8)
    assert "transparent" in refused_by_decord(tmp_path / name)


def test_the_unused_fourth_byte_of_an_avi_hides_nothing(tmp_path):
    check(with_alpha(tmp_path / "a.avi", ("rawvideo", {}), "bgra", np.zeros((144, 256), np.uint8)), range(3))


def two_streams(path, *, frames=4, pix_fmt="yuv420p", title=None, disposition=0):
    """Write a file whose numbered video comes after another, larger stream."""
    with av.open(str(path), "w") as container:
        other = container.add_stream("ffv1", 30, width=512, height=288, pix_fmt=pix_fmt)
        other.metadata.update({"title": title} if title else {})
        other.disposition = disposition
        main = container.add_stream("ffv1", 30, width=256, height=144)
        main.disposition = 0 if frames == 1 or title or pix_fmt != "yuv420p" else Disposition.default.value
        for number in range(4):
            container.mux(main.encode(av.VideoFrame.from_ndarray(numbered(number), "bgr24")))
            if number < frames:
                container.mux(other.encode(av.VideoFrame.from_ndarray(numbered(999), "bgr24")))
    return path


@pytest.mark.parametrize("name", ["a.mkv", "a.avi"])
@pytest.mark.parametrize("other", [{"frames": 1}, {"pix_fmt": "gray16le"}, {"title": "Depth map"}])
def test_a_still_or_a_depth_map_is_not_a_camera(tmp_path, name, other):
    path = two_streams(tmp_path / name, **other)
    check(path, range(4))
    assert Video(io.BytesIO(path.read_bytes())).unread is None


def test_a_second_camera_makes_the_source_partial(tmp_path, out):
    path = two_streams(tmp_path / "a.mkv")
    check(path, range(4))
    build(path, out)
    (row,) = faceshard.open(out).table("sources").to_pylist()
    assert (row["status"], row["frames"]) == ("partial", 4)
    assert row["error"] == "it has 2 video streams, and only stream 1 is read"
    assert "several video streams" in refused_by_decord(path)


@pytest.mark.parametrize(
    ("name", "codec", "muxing"), [("a.mkv", H264, None), ("a.mkv", H264, LIVE), ("a.ts", H264, None)]
)
def test_decord_refuses_joined_recordings(tmp_path, name, codec, muxing):
    path = tmp_path / name
    path.write_bytes(b"".join(part(path, n, codec, muxing=muxing) for n in (0, 1)))
    assert "decord would misread it" in refused_by_decord(path)


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.webm", VP8),
        ("a.mkv", H264),
        ("a.flv", ("flv", {})),
        ("a.wmv", ("wmv2", {})),
        ("a.avi", ("mpeg4", {})),
        ("a.ts", H264),
    ],
)
def test_the_rate_of_a_clocks_ticks_is_not_the_frame_rate(tmp_path, name, codec):
    ticks = np.arange(100) * 50 + np.random.default_rng(0).integers(0, 25, 100)
    ticks[60:] += 5000  # a pause
    path = write_video(
        tmp_path / name, [numbered(0)[:48, :64].copy()] * 100, codec, ticks=ticks.tolist(), fps=1000
    )
    assert Video(io.BytesIO(path.read_bytes())).fps == pytest.approx(20, rel=0.02)


@pytest.mark.parametrize("rate", [Fraction(30000, 1001), 500])
@pytest.mark.parametrize("name", ["a.mkv", "a.flv", "a.mp4"])
def test_a_true_rate_is_kept_exactly(tmp_path, name, rate):
    path = write_video(tmp_path / name, [numbered(0)[:48, :64].copy()] * 40, fps=rate)
    assert Video(io.BytesIO(path.read_bytes())).fps == pytest.approx(float(rate), rel=1e-4)
