"""Tiny photos and videos of many people, with their labels and a small recogniser that tells them apart.

Every picture shows one drawn face in grey, under 8 x 8 patches of colour. The colours encode an embedding
from `benchmarks.identities`, and the recogniser reads them back from the aligned crop. So there are many
people, some of them alike, and recognising them costs almost nothing.
"""

import csv
from pathlib import Path

import av
import cv2
import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from benchmarks import identities
from faceshard.pipeline.demo.portrait import drawn_portrait
from faceshard.workers.decode.picture import Pixels

_SIDE, _PATCHES, _PATCH = 96, 8, 8
_FACE = slice(28, 388), slice(85, 445)  # of the drawing, whose aligned crop is then the middle 64 pixels
_HUES = np.array([[1, 0, -1], [0.58, -1.16, 0.58]], np.float32)  # two directions of RGB that leave out grey
_LEVELS = 25  # how strong the colours are
_VIDEO_EVERY, _PAIR_EVERY, _FRAMES = 100, 20, 8
_EXPRESSIONS = ("neutral", "anger", "disgust", "fear", "happiness", "sadness", "surprise")


def write_recogniser(path: Path) -> None:
    """Write a network that averages each patch of a crop, and turns the colours into 128 numbers."""
    hues = np.kron(np.linalg.pinv(_HUES), np.eye(_PATCHES**2))
    weights = hues * np.r_[0, identities.SHAPE] * 127.5 / _LEVELS  # the input runs from -1 to 1
    numbers = {"weights": weights, "common": np.eye(2 * _PATCHES**2)[0]}
    patch = [112 // _PATCHES] * 2
    graph = helper.make_graph(
        [
            helper.make_node("AveragePool", ["crops"], ["patches"], kernel_shape=patch, strides=patch),
            helper.make_node("Flatten", ["patches"], ["colours"]),
            helper.make_node("Gemm", ["colours", *numbers], ["embeddings"]),
        ],
        "patches",
        [helper.make_tensor_value_info("crops", TensorProto.FLOAT, ["n", 3, 112, 112])],
        [helper.make_tensor_value_info("embeddings", TensorProto.FLOAT, ["n", 2 * _PATCHES**2])],
        [numpy_helper.from_array(value.astype(np.float32), name) for name, value in numbers.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), path)


def write_sources(folder: Path, labels: Path, count: int) -> None:
    """Write `count` sources and a table of their labels.

    A sixth of the sources show someone who is also in another. One in 100 is a video, and one photo in 20
    also shows the next source's person.
    """
    random = np.random.default_rng(0)
    people = identities.cast(count * 5 // 6 + 2, 0, random)[0]
    embeddings = identities.draw(people, "studio", random)
    grey = cv2.cvtColor(drawn_portrait()[_FACE], cv2.COLOR_BGR2GRAY)
    face = cv2.resize(grey, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)[..., None] * np.float32(0.8) + 25
    with labels.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["file", "expression", "valence"])
        for number in range(count):
            is_video, shown = number % _VIDEO_EVERY == 1, 1 + (number % _PAIR_EVERY == 2)
            name = f"{number // 1000:03d}/{number}.{'mp4' if is_video else 'jpg'}"
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            picture = np.hstack([_coloured(face, each) for each in embeddings[number : number + shown]])
            if is_video:
                _write_video(folder / name, picture)
            else:
                cv2.imwrite(str(folder / name), picture)
            table.writerow([name, _EXPRESSIONS[random.integers(7)], f"{random.uniform(-1, 1):.3f}"])


def _coloured(face: NDArray[np.float32], embedding: NDArray[np.float32]) -> Pixels:
    numbers = np.r_[0, embedding[1:] / embedding[0] / identities.SHAPE]
    patches = (numbers.reshape(2, -1).T @ _HUES * _LEVELS).reshape(_PATCHES, _PATCHES, 3)[..., ::-1]
    margin = (_SIDE - _PATCHES * _PATCH) // 2
    colours = cv2.copyMakeBorder(
        patches.repeat(_PATCH, 0).repeat(_PATCH, 1), margin, margin, margin, margin, cv2.BORDER_REPLICATE
    )
    return (face + colours).clip(0, 255).astype(np.uint8)


def _write_video(path: Path, picture: Pixels) -> None:
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", rate=25, width=_SIDE, height=_SIDE, bit_rate=2_000_000)
        for number in range(_FRAMES):
            frame = av.VideoFrame.from_ndarray(np.roll(picture, number, axis=1), format="bgr24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
