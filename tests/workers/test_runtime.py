"""The path that feeds a GPU, run on the CPU provider. Its arena and its refusals are the real ones."""

import threading
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from faceshard.workers.decode.ahead import read_ahead
from faceshard.workers.decode.picture import Frame, Picture
from faceshard.workers.decode.video import Video
from faceshard.workers.detect.load import load_detector
from faceshard.workers.inference import runtime
from faceshard.workers.inference.runtime import CPU, CUDA, DeviceError, Network
from tests.media import scene, write_video

AS_A_GPU = replace(CUDA, name=CPU.name, options={}, memory_bytes=2**30)
MIB = 2**20


@pytest.fixture(scope="module")
def network_file():
    """Two convolutions whose middle tensor takes 128 bytes a pixel."""
    random = np.random.default_rng(0)
    kernels = {"a": (32, 3, 3, 3), "b": (2, 32, 3, 3)}
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 17]>
        net (float[n, 3, h, w] x) => (float[n, 2, i, j] y) {
            planar = Transpose <perm = [0, 3, 1, 2]> (floats)
            middle = Conv <pads = [1, 1, 1, 1]> (planar, a)
            y = Conv <strides = [4, 4]> (middle, b)
        }"""
    )
    model.graph.input[0].CopyFrom(
        onnx.helper.make_tensor_value_info(runtime.INPUT, onnx.TensorProto.UINT8, [*runtime.DIMENSIONS, 3])
    )
    model.graph.node.insert(0, onnx.helper.make_node("Cast", [runtime.INPUT], ["floats"], to=1))
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(random.normal(size=shape).astype(np.float32), name)
        for name, shape in kernels.items()
    )
    return model.SerializeToString()


@pytest.fixture(autouse=True)
def sent(monkeypatch):
    """The shape of every batch that reaches ONNX Runtime."""
    shapes, real = [], ort.InferenceSession.run

    def run(self, names, feed):
        assert feed[runtime.INPUT].dtype == np.uint8
        shapes.append(feed[runtime.INPUT].shape[:3])
        return real(self, names, feed)

    monkeypatch.setattr(ort.InferenceSession, "run", run)
    yield shapes
    runtime.release_device()


def noise(count, side, seed=0):
    return list(np.random.default_rng(seed).integers(0, 256, (count, side, side, 3), np.uint8))


def results(network_file, provider, pictures):
    return np.array([output for (output,) in Network(network_file, provider).run(pictures)])


def test_batches_come_in_a_few_shapes_bounded_by_pixels(network_file, sent):
    for count, side in ((1, 32), (2, 32), (9, 32), (41, 32), (10, 352)):
        assert len(results(network_file, AS_A_GPU, noise(count, side))) == count
    assert [size for size, _, _ in sent] == [1, 8, 32, 32, 32, 8, 8]


@settings(max_examples=12)
@given(st.integers(0, 40), st.integers(0, 40))
def test_faces_do_not_depend_on_what_shares_the_batch(model, unrounded, before, after):
    face = scene((64, 64), (32, 32, 44))
    pictures = [*noise(before, 64, 1), face, *noise(after, 64, 2)]
    alone = unrounded.detect([face], small_faces=True)[0]
    assert len(alone)
    together = load_detector(model, AS_A_GPU).detect(pictures, small_faces=True)[before]
    np.testing.assert_allclose(together, alone, atol=1e-3)


def test_running_out_of_memory_makes_batches_smaller_and_changes_no_result(network_file, sent, capfd):
    pictures = noise(70, 128)  # 2 MiB each in the middle
    expected = results(network_file, CPU, pictures)
    sent.clear()
    found = results(network_file, replace(AS_A_GPU, memory_bytes=48 * MIB), pictures)
    assert [size for size, _, _ in sent] == [32] + [8] * 9
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-2)
    assert capfd.readouterr().err == ""


def test_all_sessions_share_one_budget_and_make_way_for_each_other(network_file, sent):
    network = Network(network_file, replace(AS_A_GPU, memory_bytes=32 * MIB))
    for side in (256, 288, 320, 352):  # each fits, but no two do
        assert len(list(network.run(noise(1, side)))) == 1
    sides = [side for _, side, _ in sent]
    assert sorted(set(sides)) == [256, 288, 320, 352]
    assert len(sides) > 4


def test_a_picture_that_can_never_fit_is_the_devices_fault(network_file):
    with pytest.raises(DeviceError, match=r"no memory for one 256x256 picture.*smaller than requested"):
        results(network_file, replace(AS_A_GPU, memory_bytes=4 * MIB), noise(3, 256))


def test_few_sessions_are_kept(network_file, monkeypatch):
    monkeypatch.setattr(runtime, "_SESSIONS_KEPT", 3)
    for side in (8, 16, 24, 8, 32):
        results(network_file, AS_A_GPU, noise(1, side))
    assert [shape[1] for _, shape in runtime._device._sessions] == [24, 8, 32]


@pytest.mark.parametrize(
    ("said", "survives"),
    [
        (
            "BFCArena::AllocateRawInternal Failed to allocate memory for requested buffer of size 13111296",
            True,
        ),
        ("CUDA failure 2: out of memory ; GPU=0 ; expr=cudaMalloc((void**)&p, size);", True),
        ("CUBLAS failure 3: CUBLAS_STATUS_ALLOC_FAILED ; GPU=0 ; expr=cublasCreate(&cublas_handle_);", True),
        ("CUBLAS failure 3: the resource allocation failed ; GPU=0 ; expr=cublasCreate(&handle);", True),
        ("CUDNN failure 4004: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", True),
        ("CUDA failure 700: an illegal memory access was encountered", False),
    ],
)
def test_what_cuda_says_of_memory_is_told_from_other_failures(network_file, monkeypatch, said, survives):
    real = ort.InferenceSession.run

    def run(self, names, feed):
        if len(feed[runtime.INPUT]) > 1:
            raise RuntimeError(said)
        return real(self, names, feed)

    monkeypatch.setattr(ort.InferenceSession, "run", run)
    if survives:
        assert len(results(network_file, AS_A_GPU, noise(20, 16))) == 20
    else:
        with pytest.raises(DeviceError, match="illegal memory access"):
            results(network_file, AS_A_GPU, noise(20, 16))


def test_a_device_that_returns_no_numbers_is_an_error(network_file, monkeypatch):
    monkeypatch.setattr(ort.InferenceSession, "run", lambda *_: [np.full((1, 2), np.nan, np.float32)])
    with pytest.raises(DeviceError, match="not numbers"):
        results(network_file, AS_A_GPU, noise(1, 16))


def counted(made, count, size=(8, 8), error=None):
    for index in range(count):
        made.append(threading.get_ident())
        yield Frame(index, index, Picture.of(np.zeros((8, 8, 3), np.uint8)).fitted(size))
    if error:
        raise error


@pytest.mark.parametrize(("size", "ahead"), [((8, 8), 24), ((3840, 2160), 6), ((8192, 8192), 1)])
def test_decoding_runs_ahead_by_a_bounded_amount_and_stops_with_the_block(size, ahead):
    made, reached = [], threading.Event()

    def frames():
        for frame in counted(made, 1000, size):
            if frame.index == ahead:
                reached.set()
            yield frame

    with read_ahead(frames(), enabled=True) as early:
        next(early)
        assert reached.wait(30)
    assert len(made) == 1 + ahead
    assert not {thread.ident for thread in threading.enumerate()} & set(made)


@given(st.integers(0, 60))
@settings(max_examples=15)
def test_an_error_comes_after_every_frame_before_it(count):
    seen = []
    with pytest.raises(KeyError), read_ahead(counted([], count, error=KeyError()), enabled=True) as frames:
        seen.extend(frame.index for frame in frames)
    assert seen == list(range(count))


def test_damage_is_seen_from_the_other_thread(tmp_path):
    data = bytearray(write_video(path := tmp_path / "a.mkv").read_bytes())
    data[len(data) // 2 : len(data) // 2 + 600] = np.random.default_rng(0).bytes(600)
    path.write_bytes(data)
    outcomes = []
    for enabled in (False, True):
        with path.open("rb") as file:
            video = Video(file)
            with read_ahead(video.frames(), enabled=enabled) as frames:
                outcomes.append(
                    ([frame.picture.resized((64, 36)).tobytes() for frame in frames], video.damage)
                )
    assert outcomes[0] == outcomes[1]
    assert outcomes[0][1]
