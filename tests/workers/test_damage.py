"""A damaged video gives a true beginning, and says that the rest is lost."""

import io
import random

import numpy as np
import pytest

from faceshard.workers.decode.limits import BadSource
from faceshard.workers.decode.video import Video
from tests import media
from tests.media import AV1, H264, HEVC, MPEG2, MPEG4, VP8, VP9, write_video

INDEX_FIRST = {"movflags": "+faststart"}
FILES = {
    "h264.mp4": (H264, INDEX_FIRST),
    "hevc.mp4": (HEVC, INDEX_FIRST),
    "av1.mp4": (AV1, INDEX_FIRST),
    "fragments.mp4": (H264, {"movflags": "frag_keyframe+empty_moov"}),
    "h264.mkv": (H264, None),
    "vp8.webm": (VP8, None),
    "vp9.webm": (VP9, None),
    "h264.avi": (H264, None),
    "mpeg4.avi": (MPEG4, None),
    "h264.flv": (H264, None),
    "h264.ts": (H264, None),
    "mpeg2.ts": (MPEG2, None),
    "mpeg2.mpg": (MPEG2, None),
    "mpeg2.mxf": (MPEG2, None),
}


def read(data):
    try:
        video = Video(io.BytesIO(data))
        return [frame.picture.resized(frame.picture.size) for frame in video.frames()], video.damage
    except BadSource as error:
        return [], str(error)


def cut(data, at):
    return data[:at]


def blank(data, at):
    return data[:at] + bytes(2500) + data[at + 2500 :]


@pytest.fixture(scope="module", params=FILES)
def whole(request, tmp_path_factory):
    codec, muxing = FILES[request.param]
    return write_video(tmp_path_factory.mktemp("whole") / request.param, codec=codec, muxing=muxing)


@pytest.mark.parametrize("spoil", [cut, blank])
def test_no_frame_is_wrong_and_the_loss_is_signalled(whole, spoil):
    data = whole.read_bytes()
    reference, damage = read(data)
    assert (len(reference), damage) == (48, None)
    offsets = [position for position, _ in media.packet_spans(whole) if position is not None]
    lengths = []
    for at in sorted(random.Random(7).sample(range(offsets[0] + 50, offsets[-3] - 2500), 8)):
        pictures, damage = read(spoil(data, at))
        assert all(map(np.array_equal, pictures, reference)), f"damage at byte {at}"
        assert damage or len(pictures) == 48, f"damage at byte {at}"
        lengths.append(len(pictures))
    assert max(lengths) > 12


@pytest.mark.parametrize("name", ["h264.mp4", "hevc.mp4", "h264.mkv", "vp8.webm"])
@pytest.mark.parametrize("spoil", [cut, blank])
@pytest.mark.parametrize("into", [0, 0.5])
def test_every_frame_before_a_damaged_keyframe_is_kept(tmp_path, name, spoil, into):
    path = write_video(tmp_path / name, codec=FILES[name][0], muxing=FILES[name][1])
    position, size = media.packet_spans(path)[24]
    pictures, damage = read(spoil(path.read_bytes(), position + int(size * into)))
    assert [media.read_number(picture) for picture in pictures] == list(range(24))
    assert damage


def test_a_frame_decoded_ahead_of_the_damage_does_not_move_up(tmp_path):
    path = write_video(tmp_path / "a.mp4", muxing=INDEX_FIRST)
    position, size = media.packet_spans(path)[26]  # stored as 24, 27, 25, 26
    pictures, _ = read(path.read_bytes()[: position + size // 2])
    assert [media.read_number(picture) for picture in pictures] == list(range(25))


def test_a_spoiled_first_frame_does_not_make_a_later_one_frame_0(tmp_path):
    path = write_video(tmp_path / "a.mp4", muxing=INDEX_FIRST)
    data, (position, _) = bytearray(path.read_bytes()), media.packet_spans(path)[0]
    data[position : position + 900] = random.Random(1).randbytes(900)
    pictures, damage = read(bytes(data))
    assert pictures == []
    assert "no frame could be decoded" in damage


@pytest.mark.parametrize("codec", [H264, HEVC, MPEG2])
def test_packets_lost_from_a_broadcast(tmp_path, codec):
    data = write_video(tmp_path / "a.ts", codec=codec).read_bytes()
    reference, _ = read(data)
    for packet in random.Random(3).sample(range(5, len(data) // 188 - 20), 8):
        pictures, damage = read(data[: 188 * packet] + data[188 * (packet + 5) :])
        assert all(map(np.array_equal, pictures, reference))
        assert damage


@pytest.mark.parametrize("codec", [H264, HEVC, VP8, VP9, AV1])
def test_flat_pictures_are_not_taken_for_holes(tmp_path, codec):
    flat = [np.full((720, 1280, 3), grey, np.uint8) for grey in (0, 0, 128, 128)]
    pictures, damage = read(write_video(tmp_path / "flat.mkv", flat, codec).read_bytes())
    assert (len(pictures), damage) == (4, None)
