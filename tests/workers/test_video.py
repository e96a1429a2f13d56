"""Healthy but awkward videos give exactly their frames."""

import http.server
import io
import struct
import threading
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from faceshard.workers.decode.limits import BadSource
from faceshard.workers.decode.video import Video
from tests import media
from tests.media import AV1, FPS, H264, HEVC, MPEG2, MPEG4, VP8, VP9, numbered, write_video

SIZE = (media.WIDTH, media.HEIGHT)
OPEN_GOP = ("libx264", {"x264-params": "keyint=12:bframes=4:b-adapt=0:open-gop=1:scenecut=0"})


def check(path, numbers=range(48), ticks=None, size=SIZE, colour_limit=8):
    video = Video(io.BytesIO(path.read_bytes()))
    frames = list(video.frames())
    pictures = [frame.picture.resized(frame.picture.size) for frame in frames]
    assert [media.read_number(picture) for picture in pictures] == list(numbers)
    assert [frame.index for frame in frames] == list(range(len(numbers)))
    assert [frame.time for frame in frames] == pytest.approx(
        np.divide(ticks or range(len(numbers)), FPS), abs=0.002
    )
    assert {video.size} == {frame.picture.size for frame in frames} == {size}
    assert max(map(media.colour_error, pictures)) <= colour_limit
    assert video.damage is None
    return pictures


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        *[
            (f"h264.{extension}", H264)
            for extension in ("mp4", "mkv", "avi", "ts", "m2ts", "flv", "3gp", "nut")
        ],
        ("open_gop.mp4", OPEN_GOP),
        ("many_b_frames.avi", ("libx264", {"x264-params": "bframes=16:b-adapt=0"})),
        ("hevc.mov", HEVC),
        ("hevc.ts", HEVC),
        ("vp8.webm", VP8),
        ("vp9.webm", VP9),
        ("av1.mp4", AV1),
        ("mpeg2.mpg", MPEG2),
        ("mpeg4.avi", MPEG4),
        ("wmv2.wmv", ("wmv2", {"b": "2000k"})),
        ("ffv1.mkv", ("ffv1", {})),
    ],
)
def test_containers_and_codecs(tmp_path, name, codec):
    check(write_video(tmp_path / name, codec=codec))


def test_stream_without_timestamps(tmp_path):
    check(write_video(tmp_path / "raw.h264"))


@pytest.mark.parametrize(
    ("matrix", "store"),
    [
        ((0, 1, -1, 0), lambda p: np.rot90(p)),
        ((-1, 0, 0, -1), lambda p: np.rot90(p, 2)),
        ((0, -1, 1, 0), lambda p: np.rot90(p, 3)),
        ((-1, 0, 0, 1), np.fliplr),
        ((1, 0, 0, -1), np.flipud),
        ((0, 1, 1, 0), lambda p: p.transpose(1, 0, 2)),
        ((0, -1, -1, 0), lambda p: np.rot90(p, 2).transpose(1, 0, 2)),
    ],
)
def test_rotation_and_mirroring(tmp_path, matrix, store):
    path = write_video(tmp_path / "turned.mp4", [np.ascontiguousarray(store(numbered(n))) for n in range(12)])
    media.set_display_matrix(path, *matrix)
    check(path, range(12))


@pytest.mark.parametrize("name", ["wide.mp4", "wide.mkv"])
def test_non_square_pixels(tmp_path, name):
    narrow = [cv2.resize(numbered(n), (192, 144)) for n in range(12)]
    check(write_video(tmp_path / name, narrow, sample_aspect_ratio=Fraction(4, 3)), range(12))


def test_non_square_pixels_are_stretched_before_turning(tmp_path):
    stored = [cv2.resize(np.rot90(numbered(n)), (108, 256)) for n in range(12)]
    path = write_video(tmp_path / "both.mp4", stored, sample_aspect_ratio=Fraction(4, 3))
    media.set_display_matrix(path, 0, 1, -1, 0)
    check(path, range(12))


def test_odd_size(tmp_path):
    pictures = [cv2.resize(numbered(n), (255, 143)) for n in range(12)]
    check(write_video(tmp_path / "odd.webm", pictures, VP9), range(12), size=(255, 143))


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp4", H264), ("a.webm", VP8), ("a.ts", H264), ("overcounts.avi", ("mpeg4", {"b": "1M"}))],
)
def test_variable_rate(tmp_path, name, codec):
    ticks = [*range(16), *range(16, 64, 3), *range(64, 80)]
    check(write_video(tmp_path / name, codec=codec, ticks=ticks), ticks=ticks)


@pytest.mark.parametrize("name", ["late.mp4", "late.ts", "late.mkv"])
def test_late_start(tmp_path, name):
    check(media.remux(write_video(tmp_path / "plain.mp4"), tmp_path / name, shift_seconds=5))


def test_an_mp4_copied_from_a_bare_stream_loses_no_frame(tmp_path):
    copy = media.copied_from_a_bare_stream(write_video(tmp_path / "plain.mp4"), tmp_path / "copy.mp4")
    with av.open(str(copy)) as container:
        assert len(list(container.decode(video=0))) < 48
    check(copy)


def test_an_avi_that_states_twice_its_rate(tmp_path):
    path = write_video(tmp_path / "a.avi", ticks=range(0, 96, 2), fps=2 * FPS)
    assert Video(io.BytesIO(path.read_bytes())).fps == pytest.approx(FPS)


def test_edit_list_hides_its_lead_in(tmp_path):
    check(
        media.remux(write_video(tmp_path / "plain.mp4"), tmp_path / "trim.mp4", shift_seconds=-0.2),
        range(6, 48),
    )


@pytest.mark.parametrize(
    ("name", "codec", "muxing"),
    [("a.mp4", H264, {"movflags": "frag_keyframe+empty_moov"}), ("a.webm", VP8, {"live": "1"})],
)
def test_header_without_a_length(tmp_path, name, codec, muxing):
    check(write_video(tmp_path / name, codec=codec, muxing=muxing))


@pytest.mark.parametrize("milliseconds", [100, 60_000])
def test_header_with_a_wrong_length(tmp_path, milliseconds):
    path = write_video(tmp_path / "lies.mkv")
    data = bytearray(path.read_bytes())
    struct.pack_into(">d", data, data.index(b"\x44\x89\x88") + 3, milliseconds)
    path.write_bytes(data)
    check(path)


def test_recordings_joined_end_to_end_with_a_change_of_size(tmp_path):
    first = write_video(tmp_path / "1.ts", map(numbered, range(24)))
    second = write_video(tmp_path / "2.ts", [cv2.resize(numbered(n), (384, 216)) for n in range(24, 48)])
    (tmp_path / "both.ts").write_bytes(first.read_bytes() + second.read_bytes())
    check(tmp_path / "both.ts")


@pytest.mark.parametrize("codec", [H264, HEVC, MPEG2])
def test_recording_that_starts_between_keyframes(tmp_path, codec):
    path = write_video(tmp_path / "a.ts", codec=codec)
    path.write_bytes(path.read_bytes()[media.packet_spans(path)[5][0] :])
    video = Video(io.BytesIO(path.read_bytes()))
    numbers = [media.read_number(frame.picture.resized(SIZE)) for frame in video.frames()]
    assert numbers == list(range(12, 48))
    assert video.damage is None


@pytest.mark.parametrize(
    ("codec", "convert", "settings"),
    [
        (H264, {"dst_colorspace": "ITU709"}, {"colorspace": 1}),
        (H264, {"dst_color_range": "JPEG"}, {"color_range": 2}),
        (VP9, {"dst_colorspace": "ITU709", "dst_color_range": "JPEG"}, {"colorspace": 1, "color_range": 2}),
        (HEVC, {}, {"pix_fmt": "yuv420p10le"}),
        (("ffv1", {}), {}, {"pix_fmt": "bgr0"}),
    ],
)
def test_colours(tmp_path, codec, convert, settings):
    check(
        write_video(tmp_path / "a.mkv", map(numbered, range(6)), codec, convert=convert, **settings), range(6)
    )


def hdr(picture, transfer):
    """By ITU-R BT.2100 and BT.2087, with white at 203 nits."""
    to_bt2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
    nits = 203 * (picture[..., ::-1] / 255) ** 2.4 @ to_bt2020.T
    if transfer == 16:
        power = (nits / 10_000) ** (2610 / 16384)
        signal = ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)
    else:
        light = nits / 1000 * ((nits @ [0.2627, 0.6780, 0.0593] + 1e-9)[..., None] / 1000) ** (-0.2 / 1.2)
        bright = 0.17883277 * np.log((12 * light - 0.28466892).clip(1e-9)) + 0.55991073
        signal = np.where(light <= 1 / 12, np.sqrt(3 * light), bright)
    return np.ascontiguousarray(np.rint(signal[..., ::-1] * 65535).astype(np.uint16))


@pytest.mark.parametrize("transfer", [16, 18], ids=["pq", "hlg"])
def test_hdr_is_tone_mapped(tmp_path, transfer):
    tags = {"pix_fmt": "yuv420p10le", "colorspace": 9, "color_primaries": 9, "color_trc": transfer}
    pictures = [hdr(numbered(n), transfer) for n in range(4)]
    path = write_video(
        tmp_path / "hdr.mkv", pictures, ("ffv1", {}), convert={"dst_colorspace": "BT2020"}, **tags
    )
    check(path, range(4), colour_limit=12)


def test_interlaced_video_loses_its_combing_and_no_frame(tmp_path):
    def woven(number):
        picture = numbered(number)
        picture[24:-24] = 0
        for field in (0, 1):
            left = 8 * number + 4 * field
            picture[40 + field : 100 : 2, left : left + 30] = 255
        return picture

    def combing(picture):
        return np.abs(np.diff(picture[44:96].astype(int), axis=0)).mean()

    codec = ("libx264", {"crf": "10", "x264-params": "interlaced=1:tff=1"})
    pictures = check(write_video(tmp_path / "a.ts", map(woven, range(24)), codec), range(24))
    assert max(map(combing, pictures[1:])) < combing(woven(5)) / 5


def add_sound_and_cover(path, video=None):
    with av.open(str(path), "w") as container:
        cover = container.add_stream("mjpeg", 1, width=512, height=288, pix_fmt="yuvj420p")
        cover.disposition = av.stream.Disposition.attached_pic.value
        sound = container.add_stream("aac", 8000, layout="mono")
        if video:
            old = av.open(str(video))
            stream = container.add_stream_from_template(old.streams.video[0])
            for packet in filter(lambda packet: packet.size, old.demux()):
                packet.stream = stream
                container.mux(packet)
        container.mux(cover.encode(av.VideoFrame.from_ndarray(numbered(999), "bgr24")) + cover.encode())
        samples = av.AudioFrame.from_ndarray(np.zeros((1, 32_000), np.float32), "fltp", "mono")
        samples.sample_rate, samples.pts = 8000, 0
        container.mux(sound.encode(samples) + sound.encode())
    return path


def test_cover_art_and_longer_audio_are_not_frames(tmp_path):
    check(add_sound_and_cover(tmp_path / "a.mp4", write_video(tmp_path / "plain.mp4")))


def test_cover_art_alone_is_no_video(tmp_path):
    with pytest.raises(BadSource, match="no video stream"):
        Video(io.BytesIO(add_sound_and_cover(tmp_path / "song.mp4").read_bytes()))


def test_tag_that_is_not_utf8(tmp_path):
    path = write_video(tmp_path / "a.avi")
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"L\xe9vf"))
    check(path)


@pytest.mark.parametrize(
    ("data", "cause"), [(b"", "empty"), (b"<!doctype html><title>404</title>", "not a readable")]
)
def test_not_a_video(data, cause):
    with pytest.raises(BadSource, match=cause):
        Video(io.BytesIO(data))


@pytest.mark.parametrize("name", ["list.mp4", "list.m3u8"])
@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile other.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nother.ts\n#EXT-X-ENDLIST\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{server}/other.ts\n#EXT-X-ENDLIST\n",
    ],
)
def test_playlist_is_refused_and_not_followed(tmp_path, name, playlist):
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

    write_video(tmp_path / "other.ts", [numbered(0)])
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        (tmp_path / name).write_text(playlist.format(server=f"http://127.0.0.1:{server.server_port}"))
        with (tmp_path / name).open("rb") as file, pytest.raises(BadSource, match="playlist"):
            Video(file)
        server.shutdown()
    assert requests == []


@pytest.mark.parametrize("settings", [{}, {"colorspace": 1, "color_range": 2}, {"pix_fmt": "yuv420p10le"}])
def test_a_region_of_a_large_frame_is_that_part_of_the_whole(tmp_path, settings):
    path = write_video(
        tmp_path / "large.mkv", [cv2.resize(numbered(0), (1080, 810))], ("ffv1", {}), **settings
    )
    random = np.random.default_rng(0)
    for x, y in [(0, 0), (980, 710), *random.integers(0, 710, (20, 2))]:
        (frame,) = Video(io.BytesIO(path.read_bytes())).frames()
        view = frame.picture.warp(np.array([[1.0, 0, -x], [0, 1, -y]]), 100, smooth=True)
        whole = frame.picture.resized((1080, 810))
        assert np.array_equal(view, whole[y : y + 100, x : x + 100])
