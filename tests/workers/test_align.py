import importlib.util

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from faceshard.schemas.sections.faces import ARCFACE_112, FaceRecipe
from faceshard.workers.decode.picture import Frame, Orientation, Picture, StoredArray
from faceshard.workers.faces.align import crop_faces
from faceshard.workers.faces.similarity import Similarity, as_complex
from faceshard.workers.track.find import Sighting
from tests import assets, media

TEMPLATE = np.array(ARCFACE_112)
seeds = st.integers(0, 2**32 - 1)
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@pytest.fixture(scope="module")
def insightface():
    spec = importlib.util.spec_from_file_location("face_align", assets.ORACLE)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def placed(scale, degrees, x, y):
    matrix = cv2.getRotationMatrix2D((56, 56), degrees, scale)
    return np.c_[TEMPLATE, np.ones(5)] @ matrix.T + (x - 56, y - 56)


def crop(pixels, points, box=(0, 0, 50, 50), **recipe):
    face = np.array([[*box, *points.ravel(), 1, 1]], float)
    sighting = Sighting(Frame(0, 0, Picture.of(pixels)), face)
    (result,) = next(crop_faces([sighting], FaceRecipe(**{"format": "png"} | recipe))).crops
    return [
        cv2.imdecode(np.frombuffer(data, np.uint8), 1)
        for data in (result["aligned"]["bytes"], result["cropped"]["bytes"])
    ]


@given(seeds, st.sampled_from([112, 224]), st.booleans())
def test_transform_is_insightfaces(insightface, seed, size, mirrored):
    random = np.random.default_rng(seed)
    scale = random.uniform(0.1, 8)
    points = placed(scale, *random.uniform(-180, 180, 3)) + random.normal(0, 4 * scale, (5, 2))
    points[:, 0] *= -1 if mirrored else 1
    ours = Similarity.fit(as_complex(points), as_complex(FaceRecipe(size=size).template_points)).matrix
    assert ours == pytest.approx(insightface.estimate_norm(points, size), rel=1e-3, abs=1e-3)


def test_picture_is_insightfaces_when_nothing_shrinks(insightface):
    pixels, points = media.scene((200, 200), (100, 100, 80)), placed(0.8, 20, 60, 100)
    assert np.abs(crop(pixels, points)[0].astype(int) - insightface.norm_crop(pixels, points)).max() <= 1


def test_96_is_the_template_scaled():
    assert FaceRecipe(size=96).template_points[0] == pytest.approx((32.8239, 44.3111), abs=1e-4)
    assert [each.shape for each in crop(media.numbered(0), TEMPLATE, size=96)] == [(96, 96, 3)] * 2


def test_cropped_is_the_box():
    pixels = cv2.GaussianBlur(media.numbered(0), (0, 0), 1)
    expected = cv2.resize(pixels[30:110, 40:100], (112, 112))
    difference = np.abs(crop(pixels, TEMPLATE, (40, 30, 100, 110))[1].astype(int) - expected)
    assert difference[1:-1, 1:-1].max() <= 1


@pytest.mark.parametrize("shrink", [1.6, 2, 2.7, 3.3, 5, 8.5])
def test_large_faces_are_shrunk_without_aliasing(shrink):
    side = round(112 * shrink)

    def contrast(cycles_per_output_pixel):
        wave = 127.5 + 100 * np.sin(2 * np.pi * np.arange(2 * side) * cycles_per_output_pixel / shrink)
        pixels = np.ascontiguousarray(
            np.broadcast_to(wave.astype(np.uint8)[:, None], (2 * side, 2 * side, 3))
        )
        box = np.array([0.5, 0.5, 1.5, 1.5]) * side
        return np.array(
            [each.std() / wave.std() for each in crop(pixels, placed(shrink, 10, side, side), box)]
        )

    assert (contrast(0.77) < 0.25).all()  # too fine to show: a plain warp keeps over half of it
    assert (contrast(0.1) > 0.9).all()


@given(seeds, st.booleans(), st.booleans(), st.booleans(), st.floats(0.15, 2))
def test_warping_stored_pixels_equals_warping_the_upright_picture(seed, transpose, flip_x, flip_y, scale):
    random, turn = np.random.default_rng(seed), Orientation(transpose, flip_x, flip_y)
    stored = cv2.resize(
        random.integers(0, 256, (10, 12, 3), np.uint8), (300, 240), interpolation=cv2.INTER_CUBIC
    )
    size = turn.swap((400, 240))  # wide pixels
    matrix = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), random.uniform(-180, 180), scale)
    matrix[:, 2] += 12 - np.divide(size, 2)
    upright = Picture.of(turn.apply(cv2.resize(stored, (400, 240))))
    views = [
        each.warp(matrix, 24, smooth=True) for each in (Picture(size, StoredArray(stored), turn), upright)
    ]
    assert np.abs(views[0].astype(int) - views[1]).mean() < 2


def test_a_face_far_outside_the_picture_is_black():
    assert not crop(media.numbered(0), placed(4, 0, -2000, 5000), (-900, 900, -500, 1400))[0].any()


@given(st.floats(-180, 180), st.integers(8, 90))
def test_a_view_that_is_not_square(degrees, width):
    pixels, matrix = media.numbered(0), cv2.getRotationMatrix2D((30, 30), degrees, 1.2)
    view = Picture.of(pixels).warp(matrix, 40, smooth=False, width=width)
    assert np.abs(view.astype(int) - cv2.warpAffine(pixels, matrix, (width, 40))).max() <= 1
