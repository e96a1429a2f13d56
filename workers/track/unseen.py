"""Telling which parts of a frame no search has seen yet, so that only those are searched.

What was seen is kept as a small grey picture, and moved along with the scene by optical flow. A pan or a
swaying body then shows nothing new. A face that appears does, because no motion makes it out of old pixels.
"""

from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray

from faceshard.workers.decode.picture import Box, Picture, Pixels
from faceshard.workers.detect.faces import BOX, Face, Faces

_STEP, _LONGEST, _SHORTEST = 4, 320, 32  # a cell is 4 pixels wide, or more in a large frame
_SMALLEST_FACE = (5, 5)  # in cells
# Over such a face, the pixels must differ by this many levels, and by this share of their own contrast.
_NEW_LEVELS, _NEW_SHARE = 12, 0.5
_FACES_CHANGE_MORE = 2  # a followed face must change this many times as much, since it blinks and talks
_NOISE_LEVELS = 3
# Imperfect flow leaves specks. Even the smallest face is new over more cells, and this new in their middle.
_SPECK, _STRIKING = np.ones((3, 3), np.uint8), 1.5
_JOINED = np.ones((7, 7), np.uint8)  # changes this near to each other may be parts of one face


class Unseen:
    """What the searches of one shot have seen, starting with all of `picture`."""

    def __init__(self, picture: Picture) -> None:
        step = max(_STEP, max(picture.size) / _LONGEST)
        width, height = (max(round(length / step), _SHORTEST) for length in picture.size)
        self._steps = np.divide(picture.size * 2, (width, height) * 2)
        self._cells = np.dstack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.float32)
        self._seen_closely = self._now = picture.grey((width, height))
        self._seen = self._now.copy()
        self.striking = np.zeros_like(self._now)  # 1 where `boxes` last saw what may be a small face
        self._flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        self._flow.setFinestScale(1)
        # Each flow of a large frame starts from the last, and so keeps up with a quick camera. In a small
        # frame, the views that this would spare are cheap, and they find some weak faces.
        self._motion = np.zeros_like(self._cells) if step > _STEP else cast(Pixels, None)

    def boxes(self, picture: Picture, followed: Faces) -> list[Box]:
        """Return the boxes around all that is new in a later picture, the most striking first.

        They count as seen from now on, and so do the faces that are `followed`.
        """
        self._now = now = picture.grey((self._seen.shape[1], self._seen.shape[0]))
        places = [self._place(face[BOX]) for face in followed]
        novelty = self._novelty(places)
        if novelty.max() > 1:
            origins = self._cells + self._flow.calc(now, self._seen, self._motion)  # overwrites `_motion`
            self._seen = cv2.remap(self._seen, origins, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
            novelty = self._novelty(places)
        has_detail = cv2.morphologyEx(now, cv2.MORPH_GRADIENT, _JOINED) > _NEW_LEVELS
        self.striking = ((cv2.erode(novelty, _SPECK) > 1) & (novelty > _STRIKING) & has_detail).view(np.uint8)
        new = cv2.dilate((novelty > 1).view(np.uint8), _JOINED)
        outlines = cv2.findContours(new, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
        found = [
            np.s_[y : y + down, x : x + across] for x, y, across, down in map(cv2.boundingRect, outlines)
        ]
        found.sort(key=lambda place: -novelty[place].max())
        for place in (*places, *found):
            self._seen[place] = now[place]
        return [self._box(x.start, y.start, x.stop - x.start, y.stop - y.start) for y, x in found]

    def forget(self, face: Face) -> None:
        """Take a face that may be lost out of what was seen, or the flow would explain it in a new place."""
        self._seen[self._place(face[BOX])] = 0

    def see_all(self) -> None:
        """Note that the latest picture has been searched whole."""
        self._seen = self._now.copy()

    def closely(self) -> Box:
        """Return the box around all detail that has changed at all since the last call or the start."""
        change = cv2.blur(cv2.absdiff(self._seen_closely, self._now), _SMALLEST_FACE)
        contrast = cv2.morphologyEx(self._now, cv2.MORPH_GRADIENT, _JOINED)
        self._seen_closely = self._now
        x, y, across, down = cv2.boundingRect((np.minimum(change, contrast) > _NOISE_LEVELS).view(np.uint8))
        return self._box(x, y, across, down)

    def _box(self, x: int, y: int, across: int, down: int) -> Box:
        left, top, right, bottom = map(round, (self._steps * (x, y, x + across, y + down)).tolist())
        return left, top, right, bottom

    def _place(self, box: NDArray[np.float64]) -> tuple[slice, slice]:
        left, top, right, bottom = (max(round(edge), 0) for edge in (box / self._steps).tolist())
        return slice(top, bottom), slice(left, right)

    def _novelty(self, faces: list[tuple[slice, slice]]) -> NDArray[np.float32]:
        """Return how new the surroundings of each cell are. Above 1, they may be an unseen face."""
        change = cv2.absdiff(self._seen, self._now)
        for place in faces:
            change[place] = change[place] // _FACES_CHANGE_MORE
        change, mean = (cv2.boxFilter(each, cv2.CV_32F, _SMALLEST_FACE) for each in (change, self._now))
        variance = cv2.sqrBoxFilter(self._now, cv2.CV_32F, _SMALLEST_FACE) - mean * mean
        return change * change / (_NEW_LEVELS**2 + _NEW_SHARE**2 * variance)
