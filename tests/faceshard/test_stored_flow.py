import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from faceshard.errors import DatasetError
from faceshard.flow import decode_flow, encode_flow, flow_colours
from tests.helpers import code_blocks

MOTION = st.one_of(*(st.floats(-most, most, width=32) for most in (0.25, 30, 2**24 - 1)))
FIELDS = arrays(np.float32, st.tuples(st.integers(1, 9), st.integers(1, 9), st.just(2)), elements=MOTION)
ITEM = encode_flow(np.random.default_rng(0).normal(size=(6, 7, 2)))


@pytest.fixture(scope="module")
def documented():
    page = (Path(__file__).parents[2] / "docs/flow.md").read_text()
    names = {}
    exec(
        next(code for code in code_blocks(page, "python") if "def read_flow" in code),
        names,
    )
    return names["read_flow"]


@settings(max_examples=80)
@given(FIELDS)
def test_any_motion_comes_back_to_the_nearest_step_also_by_the_manual(documented, flow):
    item = encode_flow(flow)
    decoded = decode_flow(item)
    assert decoded.dtype == np.float32 and decoded.shape == flow.shape
    assert np.abs(decoded - flow).max() <= 1 / 64
    assert np.array_equal(documented(item), decoded)
    assert encode_flow(decoded) == item


def test_the_format_stays_readable():
    item = bytes.fromhex("464c4f31a81b013f020001000200000028b52ffd200a5100005bff7cb225ff00ff00ff")
    assert decode_flow(item).tolist() == [[[0.125, -0.0625], [300, -2.5]]]


def test_any_flipped_bit_or_cut_is_refused():
    for place in range(len(ITEM)):
        for bad in (ITEM[:place], ITEM[:place] + bytes([ITEM[place] ^ 4]) + ITEM[place + 1 :]):
            with pytest.raises(DatasetError, match="flow"):
                decode_flow(bad)


@pytest.mark.parametrize("header", [(7, 5, 0), (65535, 65535, 0), (7, 6, 2**31), (0, 0, 0)])
def test_a_wrong_header_with_a_right_checksum_is_refused(header):
    rest = struct.pack("<HHI", *header) + ITEM[16:]
    with pytest.raises(DatasetError, match="damaged"):
        decode_flow(b"FLO1" + struct.pack("<I", zlib.crc32(rest)) + rest)


@pytest.mark.parametrize(
    ("item", "error", "words"),
    [
        (b"\xff\xd8\xff" + bytes(30), DatasetError, "not stored flow"),
        (b"FLO2" + ITEM[4:], DatasetError, "newer faceshard"),
        ([ITEM], TypeError, "one item"),
    ],
)
def test_other_things_are_named(item, error, words):
    with pytest.raises(error, match=words):
        decode_flow(item)


@pytest.mark.parametrize("flow", [np.full((2, 2, 2), np.nan), np.full((2, 2, 2), 1e9), np.zeros((2, 4, 4))])
def test_what_cannot_be_stored_is_refused(flow):
    with pytest.raises(ValueError, match="flow should be"):
        encode_flow(flow)


def test_colours_show_direction_and_speed():
    flow = np.array([[(0, 0), (4, 0), (2, 0), (0, 4), (-4, 0), (0, -4)]], np.float32)
    wanted = [(255, 255, 255), (255, 0, 0), (255, 128, 128), (128, 255, 0), (0, 255, 255), (128, 0, 255)]
    assert flow_colours(flow).dtype == np.uint8
    assert np.abs(flow_colours(flow)[0] - np.array(wanted)).max() <= 1
    assert flow_colours(flow, full_pixels=2)[0, 2].tolist() == [255, 0, 0]
    assert flow_colours(flow / 400).min() > 250
