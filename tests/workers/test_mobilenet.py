"""The default detector's own CPU code must compute what ONNX Runtime computes from the same file."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from faceshard.workers.detect.mobilenet import MobileNet, is_mobilenet
from faceshard.workers.inference import kernels
from faceshard.workers.inference.ort import ort
from tests.media import scene

MEAN = (104, 117.5, 123)
RANDOM = np.random.default_rng(0)
PICTURES = [
    scene((192, 160), (96, 80, 120))[:, ::-1],
    *(RANDOM.integers(0, 256, (*size, 3), "u1") for size in [(32, 32), (224, 96), (64, 352)]),
]


def published(parsed, pictures):
    session = ort.InferenceSession(parsed.SerializeToString(), providers=["CPUExecutionProvider"])
    planar = [(pixels - np.float32(MEAN)).transpose(2, 0, 1)[None] for pixels in pictures]
    return [np.dstack(session.run(None, {"input": each}))[0] for each in planar]


def outputs(network, pictures):
    return [np.hstack(each) for each in network.run(pictures)]


@pytest.fixture
def parsed(model):
    return onnx.load_from_string(model.onnx)


@pytest.mark.parametrize("levels", [2, 3])
def test_every_anchor_agrees_with_onnx_runtime(parsed, levels):
    assert is_mobilenet(parsed)
    ours = outputs(MobileNet(parsed, MEAN, levels), PICTURES)
    for pixels, found, expected in zip(PICTURES, ours, published(parsed, PICTURES), strict=True):
        finest = 2 * pixels[::8, ::8, 0].size
        np.testing.assert_allclose(found, expected[finest * (3 - levels) :], atol=2e-4)


@pytest.mark.parametrize("brightness", [1, 0.25])
def test_rounding_to_bytes_changes_scores_and_points_little(parsed, brightness):
    pixels = scene((480, 256), (40, 60, 30), (120, 190, 60), (330, 128, 200))
    pictures = [(pixels * brightness).astype("u1")]
    (ours,), (theirs,) = (
        outputs(MobileNet(parsed, MEAN, 3, in_bytes=True), pictures),
        published(parsed, pictures),
    )
    errors, faces = np.abs(ours - theirs), theirs[:, 5] > 0.5
    assert faces.sum() > 30
    assert 0.001 < errors[faces, 5].mean() < 0.02 and errors[:, 5].max() < 0.15
    assert errors[faces].mean() < 0.04  # the unit is a tenth of an anchor's side


def test_other_weights_in_the_same_graph_are_used_and_not_rounded(parsed):
    for tensor in parsed.graph.initializer:
        values = numpy_helper.to_array(tensor)
        changed = values * RANDOM.uniform(0.9, 1.1, values.shape).astype(values.dtype)
        tensor.CopyFrom(numpy_helper.from_array(changed, tensor.name))
    assert is_mobilenet(parsed)
    ours = outputs(MobileNet(parsed, MEAN, 3, in_bytes=True), PICTURES[:1])
    np.testing.assert_allclose(ours, published(parsed, PICTURES[:1]), atol=2e-4)


@pytest.mark.parametrize("change", ["slope", "wiring", "shape"])
def test_another_graph_is_left_to_onnx_runtime(parsed, change):
    first, second, *_ = (node for node in parsed.graph.node if node.op_type == "LeakyRelu")
    if change == "slope":
        first.attribute[0].f = 0.2
    elif change == "wiring":
        second.input[0] = first.input[0]
    else:
        parsed.graph.initializer[0].dims[0] += 1
    assert not is_mobilenet(parsed)


@pytest.mark.parametrize("in_bytes", [False, True])
def test_outputs_do_not_depend_on_what_ran_before_or_runs_meanwhile(parsed, in_bytes):
    alone = [outputs(MobileNet(parsed, MEAN, 3, in_bytes=in_bytes), [pixels])[0] for pixels in PICTURES]
    network, order = MobileNet(parsed, MEAN, 3, in_bytes=in_bytes), RANDOM.integers(len(PICTURES), size=40)
    with ThreadPoolExecutor(3) as pool:
        for n, (found,) in zip(
            order, pool.map(lambda n: outputs(network, [PICTURES[n]]), order), strict=True
        ):
            np.testing.assert_array_equal(found, alone[n])


@pytest.mark.parametrize("widths", [(16, 8), (8,)])
@pytest.mark.parametrize("in_bytes", [False, True])
def test_narrower_registers_give_the_same_bits(parsed, monkeypatch, widths, in_bytes):
    expected = outputs(MobileNet(parsed, MEAN, 3, in_bytes=in_bytes), PICTURES[:1])
    monkeypatch.setattr(kernels, "_widths", lambda: widths)
    np.testing.assert_array_equal(
        outputs(MobileNet(parsed, MEAN, 3, in_bytes=in_bytes), PICTURES[:1]), expected
    )


@pytest.mark.parametrize("size", [(40, 32), (32, 48), (0, 32)])
def test_a_size_that_the_cells_do_not_fill_is_refused(parsed, size):
    with pytest.raises(ValueError, match="not multiples of 32"):
        outputs(MobileNet(parsed, MEAN, 3), [np.zeros((*size, 3), "u1")])
