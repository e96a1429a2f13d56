"""Makes takes from one fixed camera: a figure that wanders in front of a wall, differently for each seed."""

import cv2
import numpy as np

from faceshard.workers.clips.signer import Signer
from faceshard.workers.decode.picture import Frame, Picture

WIDTH, HEIGHT = 96, 72


def texture(seed, width=WIDTH, height=HEIGHT):
    cells = np.random.default_rng(seed).integers(60, 200, (height // 8, width // 8), np.uint8)
    return cv2.cvtColor(cv2.resize(cells, (width, height), interpolation=cv2.INTER_CUBIC), cv2.COLOR_GRAY2BGR)


WALL, FIGURE = texture(0), texture(1, 32, 32)


def take(seed, seconds=4, *, start=0, fps=8, reach=3, wall=WALL):
    """Return BGR pictures. Any stretch and any frame rate of one seed show the same movements."""
    rates, phases = np.random.default_rng(seed).random((2, 6, 12))
    pictures = []
    for time in start + (np.arange(round(seconds * fps)) + 0.5) / fps:
        wander = np.sin(2 * np.pi * ((0.1 + 1.4 * rates) * time + phases)).sum(axis=1).reshape(2, 3)
        place = [[1, 0, wall.shape[1] / 2 - 16], [0, 1, 20]] + wander * reach * [0.01, 0.01, 0.3]
        size = wall.shape[1::-1]
        pictures.append(cv2.warpAffine(FIGURE, place, size, wall.copy(), borderMode=cv2.BORDER_TRANSPARENT))
    return pictures


def signed(pictures, fps=8):
    signer = Signer()
    list(signer.watch(Frame(number, number / fps, Picture.of(each)) for number, each in enumerate(pictures)))
    return signer.signature()
