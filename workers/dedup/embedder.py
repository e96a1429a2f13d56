"""A video's features: ResNet-50's, averaged over some of its frames."""

from collections.abc import Sequence

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from workers.decode.picture import Picture, Pixels
from workers.detect.runtime import Provider


class Embedder:
    def __init__(self, onnx: bytes, provider: Provider) -> None:
        self._session = ort.InferenceSession(onnx, providers=[provider.name])

    def view(self, picture: Picture) -> Pixels:
        """What the network sees of a frame. Small enough to hold while the rest is decoded."""
        return picture.resized((224, 224))

    def features(self, views: Sequence[Pixels]) -> NDArray[np.float32]:
        """[2048], of unit length."""
        mean = self._session.run(None, {"pixels": np.stack(views)})[0].mean(axis=0)
        return mean / np.linalg.norm(mean)
