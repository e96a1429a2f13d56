"""The mesh against MediaPipe's own numbers, and under known rotations."""

from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.heads import rotation, turned
from benchmarks.mesh import RECORDED_OUTPUTS, RECORDED_POINTS, RECORDED_VIEW
from faceshard.pipeline.models.catalogue import FACEMESH
from faceshard.pipeline.models.fetch import load_onnx
from faceshard.workers.decode.picture import Frame, Orientation, Picture, StoredArray
from faceshard.workers.faces.quality import pose
from faceshard.workers.faces.similarity import as_complex
from faceshard.workers.features.mesh import Mesh, fit_meshes
from faceshard.workers.features.pose import five_points, head_angles
from faceshard.workers.inference.runtime import CPU, Network, release_device
from faceshard.workers.track.find import Sighting
from tests import assets

# `python -m benchmarks.mesh --record` prints these, from TensorFlow Lite and MediaPipe 0.10.21.
# fmt: off
TFLITE = [95.452, 75.987, -12.321, 79.494, 79.301, -12.665, 94.452, 82.757, -3.694, 138.268, 55.934, 28.39,
          108.849, 114.723, 1.607, 27.295]
FACE_MESH = [[224.4, 127.0, -25.1], [227.5, 72.4, -11.2], [194.6, 100.9, 3.9], [201.8, 139.5, 6.9],
             [221.3, 175.5, 8.7], [179.0, 111.1, 41.4], [256.7, 104.1, 4.5], [245.9, 142.2, 7.2],
             [270.9, 116.3, 42.1]]
# fmt: on
SEEDS = np.array([(203, 100), (247, 103), (224, 125), (203, 140), (244, 143)], float)
ACROSS = np.array([1, 0])


@pytest.fixture(scope="module")
def onnx():
    return load_onnx(FACEMESH, assets.MODELS)


@pytest.fixture(scope="module")
def pixels():
    return cv2.imread(str(assets.SECOND_PORTRAIT))[:256, :400]


@pytest.fixture(scope="module")
def fit(onnx):
    mesh = Mesh(onnx, CPU)

    def fit(picture, seeds):
        return mesh.fit([(picture if isinstance(picture, Picture) else Picture.of(picture), seeds.ravel())])[
            0
        ]

    return fit


@pytest.fixture(scope="module")
def points(fit, pixels):
    return fit(pixels, SEEDS)


def angles(points):
    found = head_angles(points)
    return np.array([found["pitch"], found["yaw"], found["roll"]])


def test_the_network_gives_tensorflow_lites_numbers(onnx, pixels):
    ((output,),) = Network(onnx, CPU).run([pixels[RECORDED_VIEW]])
    assert output[RECORDED_OUTPUTS] == pytest.approx(TFLITE, abs=0.002)


def test_the_points_are_mediapipes_in_all_three_axes(points):
    apart = np.abs(points[RECORDED_POINTS] - FACE_MESH)
    assert apart.mean() < 1 and apart.max() < 3
    assert np.abs(angles(points)).max() < 8


@given(st.floats(-60, 60), st.floats(-80, 80), st.floats(-179, 179), st.floats(0.1, 30))
def test_an_exact_rotation_of_a_symmetric_head_is_read_exactly(fit, pixels, points, pitch, yaw, roll, scale):
    level = (points - points.mean(axis=0)) @ rotation(*angles(points))
    level[:, 0] -= level[4, 0]
    mirrored = level * (-1, 1, 1)
    pairs = [(33, 263), (133, 362), (234, 454), (127, 356), (98, 327), (109, 338), (50, 280), (116, 345)]
    for left, right in (*pairs, (123, 352), (205, 425), (117, 346)):
        level[right] = mirrored[left]
    level[[1, 2, 4, 5, 10], 0] = 0
    found = angles(scale * level @ rotation(pitch, yaw, roll).T + 300)
    assert found == pytest.approx([pitch + angles(level)[0], yaw, roll], abs=1e-6)


def test_the_signs_are_those_of_the_manual_and_of_the_five_points(points):
    up, right, clockwise = (points @ rotation(*turn).T for turn in 25 * np.eye(3))
    nose = [each[4] - each.mean(axis=0) for each in (points, up, right)]
    assert nose[1][1] < nose[0][1] - 5 and nose[2][0] > nose[0][0] + 5
    assert pose(as_complex(five_points(right)))[1] == pytest.approx(angles(right)[1], abs=8)
    assert pose(as_complex(five_points(clockwise)))[0] == pytest.approx(angles(clockwise)[2], abs=1)


@pytest.mark.parametrize(("roll", "scale"), [(35, 1), (-90, 3), (150, 1.5)])
def test_the_mesh_follows_a_rolled_and_enlarged_picture(fit, pixels, points, roll, scale):
    matrix = cv2.getRotationMatrix2D((224, 120), -roll, scale) + np.array([[0, 0, 76], [0, 0, 180]])
    found = fit(
        cv2.warpAffine(pixels, matrix, (600, 600), flags=cv2.INTER_CUBIC), np.c_[SEEDS, [1] * 5] @ matrix.T
    )
    expected = np.c_[np.c_[points[:, :2], [1] * 468] @ matrix.T, scale * points[:, 2]]
    assert np.abs(found - expected).mean() < 0.25 * scale
    assert angles(found) - angles(points) == pytest.approx([0, 0, roll], abs=1)


def test_a_mirrored_picture_has_the_mirrored_mesh(fit, pixels, points):
    found = fit(cv2.flip(pixels, 1), SEEDS[[1, 0, 2, 4, 3]] * (-1, 1) + 399 * ACROSS)
    assert 399 - found[:, 0].mean() == pytest.approx(points[:, 0].mean(), abs=1)
    assert angles(found) * (1, -1, -1) == pytest.approx(angles(points), abs=2.5)


@pytest.mark.parametrize("turn", [(0, 25, 0), (0, -25, 0), (18, 0, 0), (-18, 0, 0), (10, -20, 30)])
def test_a_head_that_is_drawn_turned_has_those_angles(fit, pixels, points, turn):
    picture, moved = turned(pixels, points, rotation(*turn) @ rotation(*angles(points)).T)
    assert angles(fit(picture, five_points(moved))) == pytest.approx(turn, abs=8)


def test_turned_and_wide_stored_pixels_give_the_upright_mesh(fit, pixels, points):
    stored = cv2.rotate(
        cv2.resize(pixels, (800, 256), interpolation=cv2.INTER_CUBIC), cv2.ROTATE_90_CLOCKWISE
    )
    picture = Picture((400, 256), StoredArray(stored), Orientation(transpose=True, flip_y=True))
    assert np.abs(fit(picture, SEEDS) - points).mean() < 0.25


def test_the_mesh_is_unsure_unless_a_whole_face_is_where_the_points_are(fit, pixels):
    profile = np.array([(236, 100), (246, 100), (262, 122), (236, 141), (245, 141)], float)
    assert fit(np.full_like(pixels, 90), SEEDS) is None
    assert fit(pixels, SEEDS - 150 * ACROSS) is None
    assert fit(pixels, profile) is None
    assert fit(pixels[:138], SEEDS) is None
    assert fit(pixels, SEEDS + 12 * ACROSS) is None
    assert fit(pixels, SEEDS + 3 * ACROSS) is not None


def test_a_card_fits_one_batch_while_the_next_is_decoded(onnx, pixels, points):
    events, rows = [], np.array([[0, 0, 1, 1, *SEEDS.ravel(), 1, 1]])

    def begin(_, local, views):
        events.append(f"begin {len(views)}")
        return lambda: events.append(f"answer {len(views)}") or local(views)

    sightings = (Sighting(Frame(number, 0, Picture.of(pixels)), rows) for number in range(34))
    found = list(fit_meshes(sightings, Mesh(onnx, CPU, SimpleNamespace(begin=begin)), "m", refine=False))
    assert events == ["begin 32", "begin 2", "answer 32", "answer 2"]
    assert [each.frame.index for each in found] == list(range(34))
    np.testing.assert_allclose([each.meshes[0]["m"] for each in found], [points.ravel()] * 34, atol=1e-3)


@pytest.mark.parametrize("faces", [0, 1, 3])
def test_a_devices_batches_span_a_few_frames_and_change_no_value(onnx, pixels, points, faces):
    seeds = [SEEDS, SEEDS - 150 * ACROSS, SEEDS][:faces]
    rows = np.array([[0, 0, 1, 1, *each.ravel(), 1, 1] for each in seeds]).reshape(-1, 16)
    numbers = count()
    endless = (Sighting(Frame(number, 0, Picture.of(pixels)), rows) for number in numbers)
    first = next(
        fit_meshes(endless, Mesh(onnx, replace(CPU, batch_sizes=(1, 8), is_device=True)), "m", refine=True)
    )
    release_device()
    assert (first.frame.index, next(numbers)) == (0, 32 // max(faces, 1))
    expected = [points.ravel(), np.full(1404, np.nan), points.ravel()][:faces]
    np.testing.assert_allclose([each["m"] for each in first.meshes], expected, atol=1e-3)
    five = [five_points(points), SEEDS - 150 * ACROSS, five_points(points)][:faces]
    np.testing.assert_allclose(first.refined, [each.ravel() for each in five], atol=1e-3)
