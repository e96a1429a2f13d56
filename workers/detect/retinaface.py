"""RetinaFace, as exported by yakhyo/retinaface-pytorch: boxes, scores and landmarks per anchor."""

import math
from collections.abc import Callable, Sequence
from copy import copy
from functools import cache, lru_cache, partial
from itertools import pairwise

import numpy as np
import onnx
from numpy.typing import NDArray

from faceshard.workers.decode.picture import Pixels
from faceshard.workers.detect import graph
from faceshard.workers.detect.contract import WrongModelError, check_probabilities, input_size
from faceshard.workers.detect.detector import LEAST_SCORE, Detector
from faceshard.workers.detect.faces import COLUMNS, LANDMARKS, SCORE, Faces
from faceshard.workers.detect.mobilenet import MobileNet, is_mobilenet
from faceshard.workers.detect.model import Mean
from faceshard.workers.inference.runtime import CPU, UNROUNDED_CPU, Network, Outputs, Provider

_MEAN = (123, 117, 104)
_Levels = tuple[tuple[int, tuple[int, int]], ...]
_LEVELS: _Levels = ((8, (16, 32)), (16, (64, 128)), (32, (256, 512)))  # stride, anchor sides
_CENTRE_VARIANCE, _SIZE_VARIANCE = 0.1, 0.2


class RetinaFace(Detector):
    """Without `small_faces`, this detector leaves out its finest level and is twice as fast."""

    refines = True
    tight_width = 160

    def __init__(self, model: onnx.ModelProto, provider: Provider, mean: Mean | None) -> None:
        bgr = (mean or _MEAN)[::-1]
        self._whole: tuple[MobileNet | Network, _Levels]
        self._coarse: tuple[MobileNet | Network, _Levels]
        self._rounded: Callable[[], MobileNet] | None = None
        if is_small := is_mobilenet(model):
            self.tile_side = 992
        if is_small and provider in (CPU, UNROUNDED_CPU) and not input_size(model.graph):
            self._whole = MobileNet(model, bgr, levels=3, in_bytes=provider.may_round), _LEVELS
            self._coarse = MobileNet(model, bgr, levels=2), _LEVELS[1:]
            self._rounded = cache(partial(MobileNet, model, bgr, levels=2, in_bytes=provider.may_round))
            return
        graph.widen_first_block(model)
        graph.take_bytes(model, bgr)
        self._whole = Network(model.SerializeToString(), provider), _LEVELS
        self._coarse = self._whole
        if graph.drop_finest_level(model):
            self._coarse = Network(model.SerializeToString(), provider), _LEVELS[1:]

    def anchors(self, pictures: Sequence[Pixels], *, small_faces: bool, rounded: bool = False) -> list[Faces]:
        network, levels = self._whole if small_faces else self._coarse
        if rounded and self._rounded and not small_faces:
            network = self._rounded()
        anchors = _anchors(*pictures[0].shape[:2], levels)
        return _decode(anchors, list(network.run(pictures)))

    def for_photos(self) -> Detector:
        """Round the windows too. In a video that would lose a few weak faces, and a photo loses none."""
        other = copy(self)
        other.anchors = partial(self.anchors, rounded=True)  # type: ignore[method-assign]
        return other

    def check(self, blank: Pixels) -> None:
        for network, levels in (self._whole, self._coarse):
            (outputs,) = network.run([blank])
            count = len(_anchors(*blank.shape[:2], levels))
            if [output.shape for output in outputs] != [(count, width) for width in (4, 2, 10)]:
                raise WrongModelError("its outputs are not 4, 2 and 10 numbers for each anchor")
            check_probabilities(outputs[1], axis=1)


@lru_cache(maxsize=64)
def _anchors(height: int, width: int, levels: _Levels) -> NDArray[np.float64]:
    """Return each anchor's centre x, centre y and side as [n, 3], in the order of the outputs."""
    grids = []
    for stride, sides in levels:
        rows, columns = ((np.arange(math.ceil(length / stride)) + 0.5) * stride for length in (height, width))
        y, x, side = np.meshgrid(rows, columns, sides, indexing="ij")
        grids.append(np.stack([x, y, side], axis=-1).reshape(-1, 3))
    return np.concatenate(grids)


def _decode(anchors: NDArray[np.float64], outputs: list[Outputs]) -> list[Faces]:
    """Decode all the pictures' outputs at once, which takes little longer than one picture's."""
    boxes, scores, landmarks = map(np.concatenate, zip(*outputs, strict=True)) if outputs[1:] else outputs[0]
    (kept,) = (scores[:, 1] > LEAST_SCORE).nonzero()
    if not len(kept):
        return [np.empty((0, COLUMNS))] * len(outputs)
    ends = np.searchsorted(kept, np.arange(len(outputs) + 1) * len(anchors)).tolist()
    anchors, boxes = anchors[kept % len(anchors)], boxes[kept]
    faces = np.zeros((len(kept), COLUMNS))
    faces[:, :2] = faces[:, 2:4] = boxes[:, :2]
    faces[:, LANDMARKS] = landmarks[kept]
    points = faces.reshape(-1, COLUMNS // 2, 2)[:, :-1]
    points *= anchors[:, None, 2:] * _CENTRE_VARIANCE
    points += anchors[:, None, :2]
    halves = np.exp(boxes[:, 2:] * _SIZE_VARIANCE) * anchors[:, 2:] / 2
    faces[:, :2] -= halves
    faces[:, 2:4] += halves
    faces[:, SCORE] = scores[kept, 1]
    return [faces[start:end] for start, end in pairwise(ends)]
