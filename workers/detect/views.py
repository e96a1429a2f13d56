"""Searching only some parts of a picture."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from faceshard.schemas.sections.detector import DetectorRecipe
from faceshard.workers.decode.picture import Box, Picture, Pixels
from faceshard.workers.detect.detector import Detector
from faceshard.workers.detect.faces import SCORE, SEARCH_SCORE, Faces
from faceshard.workers.detect.search import GRID, rescaled, search_scales

_SIDES = (64, 96, 128, 192, 256, 352, 480)  # they are few, because a GPU plans anew for each shape
_MARGIN, _CLOSE_RIM = 1.2, 48  # around a box, as a factor; around small faces, in pixels of the canvas
_SMALLEST_BOX = 26  # on the canvas; a smaller box, with its rim, holds no face that the network could see
_OVERHEAD_PIXELS = 4000  # starting the network takes as long as this many
_MOST_SHARE, _MOST_CLOSE_SHARE = 0.8, 0.4  # of the cost of a whole search
_MOST_CLOSE_VIEWS, _LEAST_WORTH_HALVING = 3, 30_000
_MOST_BOXES = 48  # joining more, as in a crowd, would take longer than a whole search
_CUT_SCORE = 0.35  # this is worth a window, and no face by itself


class View(NamedTuple):
    """A box of a picture, which the network sees at `scale`, on a canvas of `size` (width, height)."""

    box: Box
    scale: float
    size: tuple[int, int]

    @property
    def cost(self) -> int:
        return self.size[0] * self.size[1] + _OVERHEAD_PIXELS


def views_of(boxes: Sequence[Box], size: tuple[int, int], recipe: DetectorRecipe) -> list[View] | None:
    """Return views that cover some boxes of a picture, or None if a whole search would cost no more."""
    scale, _ = search_scales(size, recipe)
    large = [box for box in boxes if min(box[2] - box[0], box[3] - box[1]) * scale >= _SMALLEST_BOX]
    if len(large) > _MOST_BOXES:
        return None
    views = _covering(large, size, scale)
    return views if _cost(views) <= _MOST_SHARE * size[0] * size[1] * scale**2 else None


def close_views(
    boxes: Sequence[Box], size: tuple[int, int], recipe: DetectorRecipe, cells: Pixels | None = None
) -> list[View] | None:
    """Return the views that a large picture needs for small faces, or None if a fine search costs no more.

    They cover all that is marked in `cells`, a uint8 grid over the picture. The first boxes get a view too,
    if they are small.
    """
    scale, closer = search_scales(size, recipe)
    if not closer:
        return []
    views = [] if cells is None else _over(cells, (0, 0, cells.shape[1], len(cells)), size, closer)
    if _cost(views) > size[0] * size[1] * closer**2:
        return None
    spare = _MOST_CLOSE_SHARE * size[0] * size[1] * scale**2
    for box in boxes[:_MOST_CLOSE_VIEWS]:
        x, y, close = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2, _view(box, size, closer)
        if close.cost <= spare and not any(a < x < c and b < y < d for (a, b, c, d), _, _ in views):
            spare -= close.cost
            views.append(close)
    return views


def search_view(picture: Picture, detector: Detector, view: View) -> Faces:
    """Return the faces in a view, weak ones included. One that the view's edge cuts is weak."""
    (left, top, _, _), scale, (width, height) = view
    matrix = np.array([[scale, 0, (0.5 - left) * scale - 0.5], [0, scale, (0.5 - top) * scale - 0.5]])
    (faces,) = detector.detect([picture.warp(matrix, height, smooth=False, width=width)], small_faces=True)
    if len(faces):
        faces = rescaled(faces, scale, (left * scale, top * scale))
        first, last = np.maximum(faces[:, :2], 0), np.minimum(faces[:, 2:4], picture.size)
        is_cut = ((first < view.box[:2]) | (last > view.box[2:])).any(axis=1)
        faces[is_cut, SCORE] = faces[is_cut, SCORE].clip(0, _CUT_SCORE)
        faces[:, SEARCH_SCORE] = faces[:, SCORE]
    return faces


def _covering(boxes: Sequence[Box], size: tuple[int, int], scale: float) -> list[View]:
    """Give each box a view, and join any two whose joint view costs no more than both."""
    views: dict[Box, View] = {}
    for box in sorted(boxes, key=lambda box: (box[0] - box[2]) * (box[3] - box[1])):
        view = _view(box, size, scale)
        for other in list(views):
            both = min(box[0], other[0]), min(box[1], other[1]), max(box[2], other[2]), max(box[3], other[3])
            if (joint := _view(both, size, scale)).cost <= view.cost + views[other].cost:
                del views[other]
                box, view = both, joint
        views[box] = view
    return list(views.values())


def _over(cells: Pixels, part: Box, size: tuple[int, int], scale: float) -> list[View]:
    """Cover the marked cells in a part of the grid with one view, or by halves if that costs less."""
    x, y, across, down = cv2.boundingRect(cells[part[1] : part[3], part[0] : part[2]])
    if not across:
        return []
    left, top, right, bottom = x + part[0], y + part[1], x + part[0] + across, y + part[1] + down
    wide, high = size[0] / cells.shape[1], size[1] / cells.shape[0]
    box = round(left * wide), round(top * high), round(right * wide), round(bottom * high)
    view = _view(box, size, scale, _CLOSE_RIM)
    if view.cost <= _LEAST_WORTH_HALVING or across * down == 1:
        return [view]
    if across > down:
        halves = (left, top, left + across // 2, bottom), (left + across // 2, top, right, bottom)
    else:
        halves = (left, top, right, top + down // 2), (left, top + down // 2, right, bottom)
    apart = [each for half in halves for each in _over(cells, half, size, scale)]
    return [view] if max(view.size) <= _SIDES[-1] and view.cost <= _cost(apart) else apart


def _cost(views: Sequence[View]) -> int:
    return sum(view.cost for view in views)


def _view(box: Box, size: tuple[int, int], scale: float, rim: int = 0) -> View:
    left, right, width = _span(box[0], box[2], size[0], scale, rim)
    top, bottom, height = _span(box[1], box[3], size[1], scale, rim)
    return View((left, top, right, bottom), scale, (width, height))


def _span(start: int, end: int, limit: int, scale: float, rim: int) -> tuple[int, int, int]:
    """Return where a view begins and ends along one axis of the picture, and its side on the canvas."""
    whole, length = math.ceil(limit * scale / GRID) * GRID, (end - start) * scale
    needed = length + rim if rim else _MARGIN * length
    side = min(next((side for side in _SIDES if side >= needed), whole), whole)
    first = math.ceil(max(min((start + end - side / scale) / 2, limit - side / scale), 0))
    return first, math.ceil(first + side / scale), side
