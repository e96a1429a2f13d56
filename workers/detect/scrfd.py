"""SCRFD, the detector in insightface's packs. It predicts distances from the points of a grid."""

import math
from collections.abc import Sequence

import numpy as np
import onnx

from faceshard.workers.decode.picture import Pixels
from faceshard.workers.detect import contract, graph
from faceshard.workers.detect.contract import WrongModelError
from faceshard.workers.detect.detector import LEAST_SCORE, Detector
from faceshard.workers.detect.faces import Faces, assemble
from faceshard.workers.detect.model import Mean
from faceshard.workers.inference.runtime import Network, Outputs, Provider

_MEAN, _SCALE = (127.5, 127.5, 127.5), 1 / 128
_WIDTHS = (1, 4, 10)  # scores, boxes and landmarks; each kind has an output for every stride


class SCRFD(Detector):
    squares = True
    margins = (1.5, 2.2)
    scores = (0, 0.5, 0.62, 0.8)  # it gives clear faces 0.7 to 0.9, where RetinaFace gives 0.99

    def __init__(self, model: onnx.ModelProto, provider: Provider, mean: Mean | None) -> None:
        outputs = model.graph.output
        levels, self._points = (3, 2) if len(outputs) < 10 else (5, 1)
        self._strides = [8 * 2**level for level in range(levels)]
        self._widths = [width for width in _WIDTHS for _ in self._strides][: len(outputs)]
        is_batched = len(contract.shape(outputs[0])) == 3
        graph.take_bytes(model, mean or _MEAN, rgb=True, scale=_SCALE)
        if not is_batched:
            graph.add_batch_axis(model, self._widths)
        self._network = Network(model.SerializeToString(), provider)

    def anchors(self, pictures: Sequence[Pixels], *, small_faces: bool) -> list[Faces]:
        return [self._decode(outputs, pictures[0].shape[1]) for outputs in self._network.run(pictures)]

    def check(self, blank: Pixels) -> None:
        (outputs,) = self._network.run([blank])
        height, width = blank.shape[:2]
        counts = [math.ceil(height / each) * math.ceil(width / each) * self._points for each in self._strides]
        if [output.shape for output in outputs] != list(zip(counts * 3, self._widths, strict=False)):
            raise WrongModelError("its outputs are not scores, then boxes, then landmarks, by rising stride")
        if not all(scores.min() >= 0 and scores.max() <= 1 for scores in outputs[: len(counts)]):
            raise WrongModelError("its scores are not probabilities; export it with the sigmoid")

    def _decode(self, outputs: Outputs, width: int) -> Faces:
        levels = []
        for n, stride in enumerate(self._strides):
            scores, boxes, *landmarks = outputs[n :: len(self._strides)]
            kept = np.flatnonzero(scores[:, 0] > LEAST_SCORE)
            row, column = np.divmod(kept // self._points, math.ceil(width / stride))
            cells = np.c_[column, row]
            corners = np.hstack([cells - boxes[kept, :2], cells + boxes[kept, 2:]]) * stride
            points = (np.tile(cells, 5) + landmarks[0][kept]) * stride if landmarks else None
            levels.append(assemble(corners, points, scores[kept, 0]))
        return np.vstack(levels)
