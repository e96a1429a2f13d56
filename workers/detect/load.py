"""From a file's bytes to a detector that is known to run."""

import numpy as np
from google.protobuf.message import DecodeError

from faceshard.errors import UsageError
from workers.detect import windows
from workers.detect.detector import Detector
from workers.detect.model import DetectorModel
from workers.detect.retinaface import RetinaFace, WrongModelError
from workers.detect.runtime import CPU, DeviceError, Provider


def load_detector(model: DetectorModel, provider: Provider) -> Detector:
    """Runs it once, because a provider that opens may still fail at its first convolution."""
    name = model.name
    try:
        detector = RetinaFace(model.onnx, provider)
        for small_faces in (True, False):
            detector.detect([np.zeros((windows.SIDE, windows.SIDE, 3), np.uint8)], small_faces=small_faces)
    except DecodeError as error:
        raise UsageError(f"{name} is not an ONNX file.") from error
    except WrongModelError as error:
        raise UsageError(f"{name} is not a RetinaFace model: {error}.") from error
    except DeviceError:
        raise
    except Exception as error:  # ONNX Runtime's errors share no base class
        if provider == CPU:
            raise UsageError(f"{name} does not run as a RetinaFace model: {error}") from error
        raise DeviceError(f"{provider.name} failed: {error}") from error
    return detector
