"""Measure what a feature costs beyond its model's own time, in a fresh build and in a stored dataset.

The model is timm's ResNet-50, once as an ONNX file and once behind a Python class. All times are CPU times.
"""

import io
import shutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from PIL import Image

import faceshard
from benchmarks.runs import hardware, parser
from faceshard.pipeline.models.catalogue import RESNET50
from faceshard.pipeline.models.fetch import load_onnx
from faceshard.workers.inference.ort import ort

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BATCH = 32


class ResNet:
    """The network as a user would run it without faceshard, on one core."""

    def __init__(self, path: str) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def __call__(self, crops: NDArray[np.uint8]) -> NDArray[np.float32]:
        scaled = (crops / np.float32(255) - np.float32(MEAN)) / np.float32(STD)
        feed = {self._session.get_inputs()[0].name: scaled.transpose(0, 3, 1, 2)}
        return self._session.run(None, feed)[0]


def write_network(path: Path, models: Path) -> None:
    """Write ResNet-50 as PyTorch would export it: from scaled floats of [batch, 3, height, width]."""
    model = onnx.load_from_string(load_onnx(RESNET50, models))
    while model.graph.node[0].op_type != "Conv":
        del model.graph.node[0]
    read = {name for node in model.graph.node for name in node.input}
    for unused in [each for each in model.graph.initializer if each.name not in read]:
        model.graph.initializer.remove(unused)
    name, sides = model.graph.node[0].input[0], ["batch", 3, "height", "width"]
    model.graph.input[0].CopyFrom(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, sides))
    onnx.save(model, path)


def alone(network: Path, crops: NDArray[np.uint8]) -> NDArray[np.float32]:
    model = ResNet(str(network))
    return np.concatenate([model(crops[start : start + BATCH]) for start in range(0, len(crops), BATCH)])


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("sources", nargs="+", help="videos or photos with a thousand faces or so")
    arguments.add_argument("--repeats", type=int, default=3, help="the least time of these many counts")
    given = arguments.parse_args()
    seconds: defaultdict[str, list[float]] = defaultdict(list)

    def timed(name: str, work: Callable[[], Any]) -> Any:
        began, result = time.process_time(), work()
        seconds[name].append(time.process_time() - began)
        return result

    def run(out: Path, **settings: Any) -> None:
        options = {"settings": settings, "models": given.models, "workers": 0, "device": "cpu", "quiet": True}
        faceshard.build(given.sources, out, **options)

    with tempfile.TemporaryDirectory() as scratch:
        network, plain, out = (Path(scratch, name) for name in ("resnet50.onnx", "plain", "out"))
        write_network(network, given.models)
        run(plain)  # this also imports all that a build needs
        stored = faceshard.open(plain).table("faces", ["aligned"])["aligned"].to_pylist()
        crops = np.stack([np.asarray(Image.open(io.BytesIO(each["bytes"]))) for each in stored])
        kinds = {
            "ONNX file": {"model": network, "mean": MEAN, "std": STD},
            "Python class": {"call": ResNet, "args": {"path": network}},
        }
        for _ in range(given.repeats):
            expected = timed("alone", partial(alone, network, crops))
            timed("plain", partial(run, out))
            for kind, feature in kinds.items():
                for way in ("fresh", "added"):
                    shutil.rmtree(out)
                    if way == "added":
                        shutil.copytree(plain, out)
                    timed(f"{kind}, {way}", partial(run, out, features={"resnet": feature}))
                    values = np.array(faceshard.open(out).table("faces", ["resnet"])["resnet"].to_pylist())
                    np.testing.assert_allclose(np.sort(values, 0), np.sort(expected, 0), atol=1e-3)
            shutil.rmtree(out)

    own, without = min(seconds.pop("alone")), min(seconds.pop("plain"))
    print(f"\n{hardware()}, of which one is used\n{len(crops):,} faces")
    print(f"The model alone, loaded and run in batches of {BATCH}: {own:.1f} s")
    print(f"A fresh build without it: {without:.1f} s")
    for name, times in seconds.items():
        overhead = min(times) - own - without * name.endswith("fresh")
        print(f"{name:20}{min(times):6.1f} s   overhead {overhead / own:+.1%}")


if __name__ == "__main__":
    main()
