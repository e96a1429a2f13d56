"""The compiled scaler against its oracle, FFmpeg's."""

from itertools import islice
from unittest import mock

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from faceshard.workers.decode.video import Video
from faceshard.workers.flow.scale import Scaler
from tests import assets

FORMATS = [f"yuv{full}{kind}p" for full in ("", "j") for kind in (420, 422, 444)]


def noise(width, height, layout="yuv420p", colorspace=2, color_range=0):
    frame, random = av.VideoFrame(width, height, layout), np.random.default_rng(width)
    frame.colorspace, frame.color_range = colorspace, color_range
    for plane in frame.planes:
        plane.update(random.integers(40, 216, plane.buffer_size, np.uint8))
    return frame


def check(scaler, frame, *size):
    wanted = frame.reformat(*size, "gbrp", threads=1).to_ndarray()[..., ::-1].astype(int)
    apart = np.abs(scaler.scaled(frame, *size) - wanted)
    assert apart[1:, 1:].max() <= 1
    assert apart.max() <= 16  # FFmpeg's filter is cut short in the first row and column


@settings(max_examples=40)
@given(
    st.tuples(*[st.integers(least, 150).map(lambda half: 2 * half) for least in (64, 8)]),
    st.tuples(*[st.integers(16, 200)] * 2),
    st.sampled_from(FORMATS),
    st.sampled_from([1, 2, 4, 5, 6, 7, 9]),
    st.integers(0, 2),
)
def test_any_size_and_colours_agree_with_ffmpeg(size, wanted, layout, colorspace, color_range):
    check(Scaler("vp9"), noise(*size, layout, colorspace, color_range), *wanted)


def test_an_odd_size_keeps_its_colours_under_its_brightness():
    frame = noise(133, 133)
    y, u, v = (np.frombuffer(plane, np.uint8).reshape(plane.height, -1) for plane in frame.planes)
    y[:], u[:], v[:] = 126, 128, 128
    v[65, 65] = 200  # the colour of pixels 130 and 131 on both axes
    red = Scaler("vp9").scaled(frame, 133, 133)[..., 2]
    assert np.argwhere(red == red.max()).tolist() == [[130, 130], [130, 131], [131, 130], [131, 131]]


@pytest.mark.parametrize("name", ["single_face.mp4", "face_then_none.mov"])
def test_a_real_frame_is_the_same_by_either_scaler(name):
    spying = mock.patch.object(Scaler, "scaled", autospec=True, side_effect=Scaler.scaled)
    with (assets.MEDIA / name).open("rb") as file, spying as spy:
        for frame in islice(Video(file).frames(), 2):
            for size in (171, 128), (64, 300):
                with mock.patch.object(Scaler, "scaled", return_value=None):
                    by_ffmpeg = frame.picture.scaled(size).astype(int)
                apart = frame.picture.scaled(size) - by_ffmpeg
                assert np.abs(apart).max() <= 1 and np.abs(apart).mean() < 0.03
    assert spy.call_count == 4


def test_a_recording_may_change_its_size_and_colours():
    scaler = Scaler("vp9")
    for frame in noise(128, 48), noise(160, 48), noise(160, 48, colorspace=1), noise(160, 48, "yuv444p", 1):
        check(scaler, frame, 40, 30)


def test_other_kinds_of_frame_are_left_to_ffmpeg():
    for frame in (
        noise(126, 64),
        noise(128, 64, "yuv420p10le"),
        noise(128, 64, "gray"),
    ):
        assert Scaler("h264").scaled(frame, 40, 30) is None
