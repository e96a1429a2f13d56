"""Layers of bytes must give exact sums, whichever instructions multiply them."""

from itertools import product

import numpy as np
import pytest

from faceshard.workers import machine
from faceshard.workers.inference import kernels
from faceshard.workers.inference.kernel_text import PRODUCTS, kernel_text
from faceshard.workers.inference.layers import PICTURE, Layer, Layers, Tensor
from faceshard.workers.inference.rounding import rounded

RANDOM = np.random.default_rng(0)
TAPS = np.array(list(product((-1, 0, 1), (-1, 0, 1), range(3))))
HERE = [each for each in PRODUCTS if kernels._features().issuperset(each.needs)]


def test_each_way_to_multiply_gives_the_exact_sums_even_of_the_largest_products(monkeypatch):
    weights = np.vstack([RANDOM.normal(size=(28, 16)), np.ones(16)])
    weights[1:-1, :2] = 1, -1  # with white pixels, pairs of these would overflow 16 bits
    pixels = RANDOM.integers(0, 256, (32, 32, 3), "u1")
    pixels[:16] = 255
    output = Tensor("output", 1, 16)
    (layer,) = rounded([Layer(PICTURE, output, TAPS, weights)])
    bias, unit = layer.weights[0].view(np.int32), layer.weights[-1]
    whole = layer.weights[1:-2].view(np.int8).reshape(3, 3, 16, 4)[..., :3].astype(np.int64)
    assert np.abs(whole * unit[:, None] - weights[1:-1].reshape(3, 3, 3, 16).swapaxes(2, 3)).max() < 0.04

    patches = np.lib.stride_tricks.sliding_window_view(
        np.pad(pixels, ((1, 1), (1, 1), (0, 0))), (3, 3), (0, 1)
    )
    expected = (bias + np.einsum("yxcij,ijoc->yxo", patches, whole)).astype(np.float32) * unit
    for products in HERE:
        monkeypatch.setattr(kernels, "products_for", lambda *_, products=products: products)
        np.testing.assert_array_equal(Layers([layer], [output], (0, 0, 0)).run(pixels)[0], expected)


def test_values_beyond_a_tensors_range_are_clipped_and_do_not_wrap():
    middle, output = Tensor("middle", 8, 8, most=10), Tensor("output", 8, 8)
    values = np.array([-1e6, -3, -1, 0, 0.5, 9.9, 12, 1e6])
    taps = np.array([(0, 0, channel) for channel in range(8)])
    layers = [
        Layer(PICTURE, middle, taps[:3], np.vstack([values, np.zeros((3, 8)), np.ones(8)])),
        Layer(middle, output, taps, np.vstack([np.zeros(8), np.eye(8), np.ones(8)])),
    ]
    (found,) = Layers(list(rounded(layers)), [output], (0, 0, 0)).run(np.zeros((32, 32, 3), "u1"))
    np.testing.assert_allclose(found[0, 0], values.clip(-1.04, 10), atol=0.03)


@pytest.mark.parametrize(
    "products", [each for each in PRODUCTS if each not in HERE], ids=lambda each: each.needs[0]
)
def test_the_ways_of_other_processors_are_valid(products):
    kernels.llvm.parse_assembly(kernel_text(16, False, products, True)).verify()


def test_compiled_code_is_kept_where_it_can_be_and_is_made_again_if_damaged(tmp_path, monkeypatch):
    (tmp_path / "no folder").touch()
    monkeypatch.setattr(machine, "cache_folders", lambda: [tmp_path / "no folder", tmp_path / "cache"])
    assert machine.cached_code("kernel", "source", lambda: b"first") == b"first"
    assert machine.cached_code("kernel", "source", lambda: b"second") == b"first"
    (file,) = (tmp_path / "cache").iterdir()
    file.write_bytes(file.read_bytes()[:-1])
    assert machine.cached_code("kernel", "source", lambda: b"third") == b"third"
    assert machine.cached_code("kernel", "another source", lambda: b"fourth") == b"fourth"
    monkeypatch.setattr(machine, "host", lambda: ("another CPU", ""))
    assert machine.cached_code("kernel", "source", lambda: b"fifth") == b"fifth"
