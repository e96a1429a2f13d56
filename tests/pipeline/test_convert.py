"""`faceshard models convert`, on small checkpoints with random weights, against torch."""

import contextlib
import json
import struct
import zipfile

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from torch.nn import functional as F

from benchmarks.references import params_bytes, session
from faceshard.pipeline.models.convert.params import CheckpointError, read_params
from faceshard.pipeline.models.convert.symbol import to_onnx
from tests.checkpoints import Symbol, tiny_ssh
from tests.helpers import cli
from tests.writes import names_written

X = np.random.default_rng(0).standard_normal((2, 4, 10, 14), np.float32)
NORM = {"gamma": [4], "beta": [4], "moving_mean": [4], "moving_var": [4]}


@pytest.mark.parametrize(
    ("operator", "settings", "shapes", "expected"),
    [
        (
            "Convolution",
            {"kernel": (3, 1), "stride": (2, 1), "pad": (2, 0), "dilate": (2, 1), "num_group": 2},
            {"weight": [6, 2, 3, 1], "bias": [6]},
            lambda x, w, b: F.conv2d(x, w, b, (2, 1), (2, 0), (2, 1), 2),
        ),
        (
            "Deconvolution",
            {"kernel": (4, 4), "stride": (2, 2), "pad": (1, 1), "adj": (1, 0), "num_group": 4},
            {"weight": [4, 1, 4, 4]},
            lambda x, w: F.conv_transpose2d(x, w, None, 2, 1, (1, 0), 4),
        ),
        ("BatchNorm", {}, NORM, lambda x, _, b, m, v: F.batch_norm(x, m, v, torch.ones(4), b, eps=1e-3)),
        (
            "BatchNorm",
            {"fix_gamma": False, "eps": 0.1},
            NORM,
            lambda x, g, b, m, v: F.batch_norm(x, m, v, g, b, eps=0.1),
        ),
        (
            "Pooling",
            {"kernel": (3, 3), "stride": (2, 2), "pad": (1, 1)},
            {},
            lambda x: F.max_pool2d(x, 3, 2, 1),
        ),
        (
            "Pooling",
            {"kernel": (3, 3), "stride": (2, 2), "pooling_convention": "full"},
            {},
            lambda x: F.max_pool2d(x, 3, 2, ceil_mode=True),
        ),
        (
            "Pooling",
            {"kernel": (3, 3), "pad": (1, 1), "pool_type": "avg"},
            {},
            lambda x: F.avg_pool2d(x, 3, 1, 1),
        ),
        ("Activation", {"act_type": "relu"}, {}, F.relu),
        ("LeakyReLU", {}, {}, lambda x: F.leaky_relu(x, 0.25)),
        ("Reshape", {"shape": "(0L, 2L, -1L, 0L)"}, {}, lambda x: x.reshape(2, 2, 20, 14)),
        ("SoftmaxActivation", {"mode": "channel"}, {}, lambda x: x.softmax(1)),
        ("softmax", {}, {}, lambda x: x.softmax(-1)),
        (
            "UpSampling",
            {"scale": 2, "sample_type": "nearest"},
            {},
            lambda x: F.interpolate(x, scale_factor=2),
        ),
        ("Crop", {}, {"like": [1, 1, 7, 9]}, lambda x, _: x[..., :7, :9]),
        ("Concat", {}, {"other": [2, 1, 10, 14]}, lambda x, y: torch.cat([x, y], 1)),
        ("elemwise_add", {}, {"other": [2, 4, 10, 14]}, torch.add),
        ("_copy", {}, {}, lambda x: x),
    ],
)
def test_each_operator_agrees_with_torch(operator, settings, shapes, expected):
    symbol = Symbol()
    widened = symbol.add("Convolution", [0], {"weight": [4, 3, 1, 1]}, kernel=(1, 1))
    head = symbol.add(operator, [widened], shapes, **settings)
    model = to_onnx(symbol.json([head]), symbol.arrays)
    (ours,) = session(model.SerializeToString()).run(None, {"data": X[:, :3]})
    first, *rest = map(torch.from_numpy, symbol.arrays.values())
    theirs = expected(F.conv2d(torch.from_numpy(X[:, :3]), first), *rest).numpy()
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize(
    ("operator", "settings", "words"),
    [
        ("SoftmaxOutput", {}, "is a SoftmaxOutput"),
        ("Reshape", {"shape": (0, -3, -2)}, "shape="),
        ("Crop", {"center_crop": True}, "center_crop=True"),
        ("UpSampling", {"sample_type": "bilinear"}, "sample_type=bilinear"),
        ("LeakyReLU", {"act_type": "prelu"}, "act_type=prelu"),
        ("Convolution", {"layout": "NHWC"}, "layout=NHWC"),
    ],
)
def test_what_is_not_translated_is_refused(operator, settings, words):
    symbol = Symbol()
    head = symbol.add(operator, [0], **settings)
    with pytest.raises(CheckpointError, match=words):
        to_onnx(symbol.json([head]), {})


@given(
    st.dictionaries(
        st.text("abc_1", min_size=1), arrays("f4", array_shapes(), elements=st.integers(-9, 9)), max_size=3
    ),
    st.data(),
)
def test_params_come_back_whole_or_are_refused(saved, data):
    raw = params_bytes(saved)
    np.testing.assert_equal(read_params(raw), saved)
    at = data.draw(st.integers(0, len(raw) - 1))
    with pytest.raises(CheckpointError):
        read_params(raw[:at])
    with contextlib.suppress(CheckpointError):  # and nothing else
        read_params(raw[:at] + b"\xff" + raw[at + 1 :])


@pytest.mark.parametrize(
    "header",
    [
        struct.pack("<2I", 1, 2),
        struct.pack("<Iiq", 0xF993FAC8, 1, 2),
        struct.pack("<Iiiq", 0xF993FACA, 0, 1, 2),
    ],
)
def test_every_version_of_the_format(header):
    array = header + struct.pack("<3i2e", 2, 0, 2, 1.5, -2)
    raw = struct.pack("<3Q", 0x112, 0, 1) + array + struct.pack("<2Q", 1, 5) + b"aux:w"
    assert read_params(raw)["w"].tolist() == [1.5, -2]


def test_a_checkpoint_by_any_of_its_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny_ssh(tmp_path / "model")
    with zipfile.ZipFile("final.zip", "w") as archive:
        for name in ("sshb-0000.params", "sshb-symbol.json"):
            archive.write(f"model/{name}", f"../up/{name}")
        archive.writestr("__MACOSX/._sshb-0000.params", "")
    # Converting again is allowed only because it gives the same bytes.
    for name in ("model", "model/sshb", "model/sshb-0000.params", "model/sshb-symbol.json", "final.zip"):
        with names_written() as written:
            assert "Wrote sshb.onnx" in cli("models", "convert", name).out
        assert written == {"sshb.onnx"}  # so no member of the zip was extracted, to any place
    outputs = session("sshb.onnx").run(None, {"data": np.zeros((2, 3, 64, 96), np.float32)})
    assert [each.shape for each in outputs] == [(2, c, 64 // s, 96 // s) for s in (32, 16, 8) for c in (4, 8)]


def test_another_file_is_not_overwritten(tmp_path):
    tiny_ssh(tmp_path)
    (out := tmp_path / "mine.onnx").write_text("mine")
    assert (cli("models", "convert", tmp_path, "--out", out).status, out.read_text()) == (2, "mine")
    assert cli("models", "convert", tmp_path, "--out", out, "--force").status == 0


def one_head(text):
    document = json.loads(text)
    return json.dumps(document | {"heads": document["heads"][:1]}).encode()


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("sshb-0000.params", lambda data: data[:-99], "sshb-0000.params: it ends early"),
        ("sshb-0000.params", lambda _: b"<html>Sign in to Dropbox</html>", "not an MXNet .params file"),
        ("sshb-0000.params", lambda _: params_bytes({}), "which the .params file lacks"),
        ("sshb-0000.params", None, "No MXNet checkpoint"),
        ("sshb-0007.params", lambda _: b"", "Name one .params file"),
        ("sshb-symbol.json", None, "Put its graph, sshb-symbol.json, beside it"),
        ("sshb-symbol.json", lambda _: b"[]", "sshb-symbol.json: it is not an MXNet symbol"),
        ("sshb-symbol.json", one_head, "is not an SSH model"),
    ],
)
def test_a_bad_checkpoint_names_its_fault(tmp_path, name, change, words):
    tiny_ssh(tmp_path)
    path = tmp_path / name
    path.write_bytes(change(path.exists() and path.read_bytes())) if change else path.unlink()
    result = cli("models", "convert", tmp_path, "--out", tmp_path / "out.onnx")
    assert (result.status, words in result.err) == (2, True), result
    assert not (tmp_path / "out.onnx").exists()
