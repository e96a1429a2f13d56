"""Loading a detector from its file's bytes, and checking that it runs."""

from dataclasses import replace

import numpy as np
import onnx

from faceshard.errors import UsageError
from faceshard.workers.decode.picture import Pixels
from faceshard.workers.detect import contract, graph, windows
from faceshard.workers.detect.detector import Detector
from faceshard.workers.detect.model import DetectorModel
from faceshard.workers.detect.retinaface import RetinaFace
from faceshard.workers.detect.scrfd import SCRFD
from faceshard.workers.detect.ssh import SSH
from faceshard.workers.inference.runtime import CPU, DeviceError, Network, Provider

_FAMILIES: dict[str, type[RetinaFace | SCRFD | SSH]] = {"retinaface": RetinaFace, "scrfd": SCRFD, "ssh": SSH}


def load_detector(model: DetectorModel, provider: Provider) -> Detector:
    """Load a detector and run it once, because a provider that opens may fail at its first convolution."""
    parsed, title = contract.parse(model.name, model.onnx, model.family), contract.title(model.family)
    input_size = contract.input_size(parsed.graph)
    width, height = input_size or (windows.SIDE, windows.SIDE)
    blank = np.zeros((height, width, 3), np.uint8)
    batches = provider.batch_sizes == (1,) or _takes_batches(parsed, blank)
    try:
        fed = provider if batches else replace(provider, batch_sizes=(1,))
        detector = _FAMILIES[model.family](parsed, fed, model.mean)
        detector.check(blank)
    except contract.WrongModelError as error:
        raise UsageError(f"{model.name} is not {title}: {error}.") from error
    except DeviceError:
        raise
    except Exception as error:  # ONNX Runtime's errors share no base class
        if provider == CPU:
            raise UsageError(f"{model.name} does not run as {title}: {error}") from error
        raise DeviceError(f"{provider.name} failed: {error}") from error
    detector.input_size = input_size
    if model.landmarker:
        detector.landmarker = load_detector(model.landmarker, provider)
    return detector


def _takes_batches(model: onnx.ModelProto, blank: Pixels) -> bool:
    """Try a batch of two, because many exports declare a free batch and then merge its pictures."""
    if contract.shape(contract.inputs(model.graph)[0])[0] or len(contract.shape(model.graph.output[0])) < 3:
        return False
    trial = onnx.ModelProto()
    trial.CopyFrom(model)
    graph.take_bytes(trial, (0, 0, 0))
    network = Network(trial.SerializeToString(), replace(CPU, batch_sizes=(1, 2)))
    try:
        (alone,), (_, second) = network.run([blank]), network.run([~blank, blank])
        return all(np.allclose(a, b, atol=0.01) for a, b in zip(alone, second, strict=True))
    except Exception:
        return False
