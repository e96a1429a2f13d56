"""RetinaFace, as exported by yakhyo/retinaface-pytorch: boxes, scores and landmarks per anchor."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import onnx
from numpy.typing import NDArray

from workers.decode.picture import Pixels
from workers.detect import graph
from workers.detect.faces import Faces, merge_anchors
from workers.detect.runtime import Network, Provider

_MEAN_BGR = (104, 117, 123)
_Levels = tuple[tuple[int, tuple[int, int]], ...]
_LEVELS: _Levels = ((8, (16, 32)), (16, (64, 128)), (32, (256, 512)))  # stride, anchor sides
_CENTRE_VARIANCE, _SIZE_VARIANCE = 0.1, 0.2
_LEAST_SCORE = 0.1


class WrongModelError(Exception):
    pass


class RetinaFace:
    """Finds faces in pictures whose sides are multiples of 32."""

    def __init__(self, weights: bytes, provider: Provider) -> None:
        model = onnx.load_model_from_string(weights)
        _check_contract(model.graph)
        graph.take_bytes(model, _MEAN_BGR)
        self._whole = Network(model.SerializeToString(), provider), _LEVELS
        self._coarse = self._whole
        if graph.drop_finest_level(model):
            self._coarse = Network(model.SerializeToString(), provider), _LEVELS[1:]

    def detect(self, pictures: Sequence[Pixels], *, small_faces: bool) -> list[Faces]:
        """The faces in each of some pictures of one shape, weak ones included, best first.

        Without `small_faces` it is twice as fast, and misses faces under about 48 pixels.
        """
        network, levels = self._whole if small_faces else self._coarse
        anchors = _anchors(*pictures[0].shape[:2], levels)
        return [_decode(anchors, *outputs) for outputs in network.run(pictures)]


def _check_contract(model: onnx.GraphProto) -> None:
    if not model.input or len(model.output) != 3:
        raise WrongModelError(f"it has {len(model.output)} outputs, not boxes, scores and landmarks")
    if any(model.input[0].type.tensor_type.shape.dim[axis].dim_value for axis in (2, 3)):
        raise WrongModelError("its input has a fixed size; export it with a free height and width")


@lru_cache(maxsize=16)
def _anchors(height: int, width: int, levels: _Levels) -> NDArray[np.float64]:
    """[n, 3]: centre x, centre y and side, in the order of the outputs."""
    grids = []
    for stride, sides in levels:
        rows, columns = (np.arange(stride / 2, length, stride) for length in (height, width))
        y, x, side = np.meshgrid(rows, columns, sides, indexing="ij")
        grids.append(np.stack([x, y, side], axis=-1).reshape(-1, 3))
    return np.concatenate(grids)


def _decode(
    anchors: NDArray[np.float64],
    boxes: NDArray[np.float32],
    scores: NDArray[np.float32],
    landmarks: NDArray[np.float32],
) -> Faces:
    if (boxes.shape, scores.shape, landmarks.shape) != tuple((len(anchors), n) for n in (4, 2, 10)):
        raise WrongModelError("its outputs are not 4, 2 and 10 numbers for each anchor")
    kept = np.flatnonzero(scores[:, 1] > _LEAST_SCORE)
    anchors, boxes = anchors[kept], boxes[kept]
    origins, steps = anchors[:, :2], anchors[:, 2:] * _CENTRE_VARIANCE
    centres = origins + boxes[:, :2] * steps
    halves = anchors[:, 2:] / 2 * np.exp(boxes[:, 2:] * _SIZE_VARIANCE)
    points = np.tile(origins, 5) + landmarks[kept] * steps
    columns = [centres - halves, centres + halves, points, scores[kept, 1:], np.zeros((len(kept), 1))]
    return merge_anchors(np.hstack(columns))
