"""The quality columns against values that are known."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from faceshard.schemas.sections.faces import ARCFACE_112, FaceRecipe
from faceshard.workers.decode.picture import Picture
from faceshard.workers.faces.align import Aligner

TEMPLATE = np.array(ARCFACE_112)
WHITE = np.full((200, 300, 3), 255, np.uint8)
HEAD = np.array([(-32, 0, 0), (32, 0, 0), (0, 36, 32), (-26, 72, 0), (26, 72, 0)])  # z towards the camera


def crop(points, pixels=WHITE, box=(10, 20, 70, 100), **recipe):
    face = np.array([*box, *np.ravel(points), 1, 1], float)
    return SimpleNamespace(**Aligner(FaceRecipe(format="png", **recipe)).crop(Picture.of(pixels), face))


def turned(points, degrees):
    """Clockwise as seen, since y runs down."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return points @ np.array([[cos, sin], [-sin, cos]])


def test_size_is_the_boxs_longer_side():
    assert crop(TEMPLATE).size == 80
    assert crop(TEMPLATE, box=(-20, 0, 100, 50)).size == 120


@given(st.floats(-179, 179), st.floats(-89, 89), st.floats(0.2, 3))
def test_roll_and_yaw_of_a_model_head(roll, yaw, scale):
    x = HEAD[:, 0] * np.cos(np.radians(yaw)) + HEAD[:, 2] * np.sin(np.radians(yaw))
    quality = crop(turned(np.c_[x, HEAD[:, 1]], roll) * scale + 100)
    assert (quality.roll, quality.yaw) == pytest.approx((roll, yaw), abs=1e-6)


def test_a_lower_right_eye_is_a_clockwise_roll():
    assert crop([(0, 0), (30, 30), (0, 30), (-30, 30), (0, 60)]).roll == pytest.approx(45)


def test_sharpness_of_stripes():
    stripes = np.zeros((112, 112, 3), np.uint8)
    stripes[:, ::2] = 10  # the Laplacian is 20 or -20
    stripes[:20] = np.random.default_rng(0).integers(0, 256, (20, 112, 3))  # not in the middle
    assert crop(TEMPLATE, stripes).sharpness == pytest.approx(400)
    assert crop(TEMPLATE).sharpness == 0


@pytest.mark.parametrize("size", [112, 224])
def test_residual(size):
    assert crop(turned(TEMPLATE, 30) * 2, size=size).residual == pytest.approx(0, abs=1e-9)
    bent = TEMPLATE + np.outer([0, 0, 1, 0, 0], [10, 0])
    result = crop(bent, size=size)
    misses = cv2.transform(bent[None], np.reshape(result.transform, (2, 3)))[0] / size - TEMPLATE / 112
    assert result.residual == pytest.approx(np.sqrt((misses**2).sum(axis=1).mean()))
    assert result.residual == pytest.approx(4 / 112, rel=0.02)


@pytest.mark.parametrize(
    ("shift", "share"), [((0, 0), 0), ((-28, 0), 0.25), ((244, 144), 0.75), ((900, 0), 1)]
)
def test_share_outside(shift, share):
    assert crop(TEMPLATE + shift).outside == pytest.approx(share, abs=1e-5)


@given(st.floats(-180, 180), st.floats(0.5, 4), st.floats(-50, 350), st.floats(-50, 250))
def test_share_outside_is_the_black_share(roll, scale, x, y):
    result = crop(turned(TEMPLATE - 56, roll) * scale + (x, y))
    black = 1 - cv2.imdecode(np.frombuffer(result.aligned["bytes"], np.uint8), 0).mean() / 255
    assert result.outside == pytest.approx(black, abs=0.015)
