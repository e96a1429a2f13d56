"""The flow kernel against its oracle, OpenCV, and the machine code that it is loaded from."""

import os
import platform
import re
import subprocess
import sys
from itertools import islice, pairwise
from unittest import mock

import av
import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from faceshard.flow import decode_flow, encode_flow
from faceshard.schemas.sections.flow import FlowRecipe
from faceshard.workers import machine
from faceshard.workers.flow import farneback, native, resample
from faceshard.workers.flow.farneback import FlowStream
from tests import assets

USUAL = FlowRecipe()
RECIPES = st.builds(
    FlowRecipe,
    pyr_scale=st.floats(0.2, 0.95),
    levels=st.integers(0, 6),
    winsize=st.one_of(st.integers(3, 40), st.sampled_from([14, 15, 255])),
    window=st.sampled_from(["box", "gaussian"]),
    iterations=st.integers(1, 4),
    poly_n=st.integers(1, 15),
    poly_sigma=st.floats(0.3, 4),
)


def ours(frames, recipe=USUAL):
    stream = FlowStream(recipe)
    assert stream.advance(frames[0]) is None
    return np.array([stream.advance(frame).copy() for frame in frames[1:]])


def opencv(frames, recipe=USUAL):
    flags = cv2.OPTFLOW_FARNEBACK_GAUSSIAN * (recipe.window == "gaussian")
    named = recipe.model_dump(exclude={"enabled", "window"})
    return np.array(
        [cv2.calcOpticalFlowFarneback(*pair, None, flags=flags, **named) for pair in pairwise(frames)]
    )


def distance(a, b):
    return np.linalg.norm(a - b, axis=-1)


def moving(width, height, dx=1.5, dy=-0.7, turn=1.0):
    noise = cv2.GaussianBlur(np.random.default_rng(0).random((height, width)), (0, 0), 2)
    texture = cv2.normalize(noise, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    frames = []
    for n in range(3):
        matrix = cv2.getRotationMatrix2D((width / 2, height / 2), n * turn, 1)
        matrix[:, 2] += n * dx, n * dy
        frames.append(cv2.warpAffine(texture, matrix, (width, height), borderMode=cv2.BORDER_REFLECT))
    return frames


@settings(max_examples=60)
@given(RECIPES, st.integers(16, 150), st.integers(16, 150), *[st.floats(0.3, 6)] * 2, st.floats(-8, 8))
def test_any_size_and_settings_agree_with_opencv(recipe, width, height, dx, dy, turn):
    frames = moving(width, height, dx, -dy, turn)
    apart = distance(ours(frames, recipe), opencv(frames, recipe))
    assert apart.mean() < 0.01
    assert np.median(apart) < 0.001


@pytest.mark.parametrize("name", ["single_face.mp4", "face_then_none.mov", "expressions.mp4"])
@pytest.mark.parametrize("size", [(171, 128), (112, 112)])
def test_real_clips_agree_with_opencv_and_store_small(name, size):
    with av.open(str(assets.MEDIA / name)) as container:
        frames = [
            frame.reformat(*size, "gray").to_ndarray() for frame in islice(container.decode(video=0), 12)
        ]
    flow = ours(frames)
    assert distance(flow, opencv(frames)).mean() < 0.001
    items = list(map(FlowStream(FlowRecipe()).push, frames))
    assert items[0] is None
    assert distance(np.array([decode_flow(item) for item in items[1:]]), flow).mean() < 0.02
    assert np.mean([len(item) for item in items[1:]]) < 10_000


def test_motion_that_differs_from_pixel_to_pixel_agrees_with_opencv():
    frames, recipe = moving(64, 48, 4, 3, turn=25), FlowRecipe(winsize=5)
    wanted = opencv(frames, recipe)
    assert np.ptp(wanted[..., :16, :], axis=2).mean() > 4  # one round of loads cannot serve a vector
    assert np.median(distance(ours(frames, recipe), wanted)) < 0.001


def test_flow_is_x_then_y_from_the_earlier_frame():
    assert np.median(ours(moving(96, 64, 3, -2, 0)), (0, 1, 2)) == pytest.approx((3, -2), abs=0.05)


def test_a_pair_gives_the_same_bits_whatever_came_before():
    frames = moving(171, 128)
    noise = np.random.default_rng(1).integers(0, 256, (2, 128, 171), np.uint8)
    assert np.array_equal(ours([*noise, *frames])[2:], ours(frames))


@pytest.mark.parametrize("recipe", [FlowRecipe(), FlowRecipe(winsize=3, poly_n=1, iterations=50)])
def test_flat_pictures_straight_edges_and_cuts_can_be_stored(recipe):
    y, x = np.mgrid[:70, :90]
    patterns = [x * 0, x * 0, x * 0 + 1, (x + y) // 3 % 2, (x + y + 1) // 3 % 2, x > 40, x > y, (x ^ y) % 2]
    items = list(map(FlowStream(recipe).push, np.uint8(patterns) * 255))[1:]
    assert not decode_flow(items[0]).any() and not decode_flow(items[1]).any()
    assert max(np.abs(decode_flow(item)).max() for item in items) < 10_000


@settings(max_examples=40)
@given(RECIPES, st.integers(1, 70), st.integers(1, 70))
def test_the_kernel_stays_within_its_memory(recipe, width, height):
    """Each buffer lies between NaNs, which would spread if read and change if written."""
    frames = np.random.default_rng(0).integers(0, 256, (3, height, width), np.uint8)
    fences = []

    def fenced(count, kind=float, zeros=np.zeros):
        if kind != np.float32:
            return zeros(count, kind)
        memory = np.full(count + 8192, np.nan, kind)
        memory[4096:-4096] = 0
        fences.extend([memory[:4096], memory[-4096:]])
        return memory[4096:-4096]

    with mock.patch.object(np, "zeros", fenced):
        flow = ours(frames, recipe)
        items = list(map(FlowStream(recipe).push, frames))[1:]
    assert np.array_equal([decode_flow(item) for item in items], np.rint(flow * 32) / 32)
    assert np.isfinite(flow).all() and fences and np.isnan(fences).all()


@settings(max_examples=60)
@given(st.integers(1, 50), st.integers(1, 9), st.sampled_from([0.02, 0.1, 3, 8000, 1e6]), st.booleans())
def test_the_quick_encoder_stores_the_same_flow(width, height, size, halves):
    flow = np.random.default_rng(width).normal(0, size, (height, width, 2)).astype(np.float32)
    flow = np.rint(flow * 64) / 64 if halves else flow
    level = farneback._Level(flow[..., 0], 1, USUAL)
    level.flow[:] = flow.transpose(2, 0, 1)
    assert np.array_equal(decode_flow(level.encoded()), decode_flow(encode_flow(flow)))


def test_a_frame_of_another_shape_is_refused():
    stream = FlowStream(FlowRecipe())
    stream.push(np.zeros((32, 32), np.uint8))
    for shape in [(32, 48), (32, 32, 3)]:
        with pytest.raises(ValueError, match="one size"):
            stream.push(np.zeros(shape, np.uint8))


def test_the_machine_code_stands_alone_and_is_vector_code():
    module = native.compiled()
    assert all(f.name.startswith("llvm.") for f in module.functions if f.is_declaration)
    assembly = native.machine(*native.host()).emit_assembly(module.clone())
    packed = len(re.findall(r"\b(vfmadd\d+ps|mulps|fmla)\b", assembly))
    assert packed > 100 and not re.search(r"vfmadd\d+ss", assembly)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="compares two kinds of x86 CPU")
def test_narrower_registers_give_the_same_bits(monkeypatch):
    frames = moving(171, 128, turn=6)
    here = ours(frames)
    avx2 = native.Kernel(native.machine("haswell", "").emit_object(native.compiled().clone()))
    monkeypatch.setattr(native, "load_kernel", lambda: avx2)
    assert np.array_equal(ours(frames), here)


def test_the_cache_survives_damage_other_cpus_and_folders_that_cannot_be_written(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    folders = [tmp_path / "file/install", tmp_path / "cache"]
    monkeypatch.setattr(machine, "cache_folders", lambda: folders)
    monkeypatch.setattr(native, "load_kernel", native.load_kernel.__wrapped__)
    frames = moving(32, 32)
    wanted = ours(frames)
    (path,) = folders[1].iterdir()
    path.write_bytes(path.read_bytes()[:2000])
    assert np.array_equal(ours(frames), wanted) and path.stat().st_size > 2000

    _, features = native.host()
    for module in (native, machine):
        monkeypatch.setattr(module, "host", lambda: ("generic", features))
    assert np.array_equal(ours(frames), wanted) and len(list(folders[1].iterdir())) == 2
    folders.pop()
    assert np.array_equal(ours(frames), wanted)


def test_numba_is_needed_only_to_compile():
    resample.warm_up()
    script = (
        "import sys, faceshard.workers.flow.farneback as flow; assert 'llvmlite' not in sys.modules;"
        "flow.warm_up(); assert 'numba' not in sys.modules"
    )
    subprocess.run(
        [sys.executable, "-c", script], check=True, env=os.environ | {"PYTHONPATH": str(assets.CACHE.parent)}
    )
