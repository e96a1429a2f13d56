"""Telling people apart by the colours of their aligned crops, which change little as a head turns."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from faceshard.workers.annotate.pairs import Rows

Pictures = Callable[[list[int]], Sequence[bytes]]
"""A function that takes rising positions among a video's faces, and returns their encoded aligned crops."""

SAME_PERSON = 0.9
SURELY_SAME = 0.97
_SAMPLES = 6
_STRIDE = 64  # one face in this many is compared, along each track
_BINS = (8, 16, 16)


def stretches(frames: Rows, tracks: Rows, pictures: Pictures) -> list[Rows]:
    """Return the positions of each track's faces, cutting a track where a face is unlike the one before.

    A track follows a box, so it runs on when a jump cut or a short gap puts someone else in that place.
    Such a change is found by a binary search between two sampled faces that differ.
    """
    order = np.argsort(tracks, kind="stable")
    starts = np.diff(tracks[order], prepend=-1) != 0
    if starts.all():
        return list(order[:, None])
    resumes = np.flatnonzero(starts | (np.diff(frames[order], prepend=0) > 1))
    seen = np.unique([*range(0, len(order), _STRIDE), *resumes, *(resumes - 1) % len(order)])
    low, high = seen[:-1][~starts[seen[1:]]], seen[1:][~starts[seen[1:]]]
    while len(low):
        rows, at = np.unique(order[[low, high]], return_inverse=True)
        each = _unit_vectors(np.array([_colours(picture) for picture in pictures(rows.tolist())]))
        unlike = np.einsum("ij,ij->i", *each[at.reshape(2, -1)]) < SAME_PERSON
        starts[high[unlike & (high - low == 1)]] = True
        wide = unlike & (high - low > 1)
        middle = (low + high)[wide] // 2
        low, high = np.append(low[wide], middle), np.append(middle, high[wide])
    return np.split(order, np.flatnonzero(starts)[1:])


def looks_of(members: Sequence[Rows], pictures: Pictures) -> NDArray[np.float32]:
    """Describe the colours of each group of faces as a unit vector."""
    samples = [rows[np.linspace(0, len(rows) - 1, _SAMPLES).astype(int)].tolist() for rows in members]
    wanted = sorted({row for rows in samples for row in rows})
    colours = dict(zip(wanted, map(_colours, pictures(wanted)), strict=True))
    return _unit_vectors(np.array([sum(colours[row] for row in rows) for rows in samples]))


def _unit_vectors(histograms: NDArray[np.int32]) -> NDArray[np.float32]:
    counts = histograms.astype(np.float32).reshape(-1, *_BINS)
    for spill in (0.36, 0.14, 0.14):  # blur each axis, so that like colours in neighbouring bins still match
        steps = np.arange(counts.shape[1])
        blur = spill ** ((steps[:, None] - steps) ** 2)
        counts = np.tensordot(counts, blur.round(9).astype(np.float32), (1, 0))
    shares = counts.reshape(len(histograms), -1)
    return np.sqrt(shares / shares.sum(axis=1, keepdims=True))


def _colours(encoded: bytes) -> NDArray[np.int32]:
    pixels = cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_COLOR)
    assert pixels is not None
    head = cv2.resize(pixels, (28, 28), interpolation=cv2.INTER_AREA)[:, 3:25]
    lab = cv2.cvtColor(head, cv2.COLOR_BGR2Lab).reshape(-1, 3).astype(int)
    bins = np.ravel_multi_index(((lab - (0, 96, 96)) // (32, 5, 5)).T, _BINS, mode="clip")
    return np.bincount(bins, minlength=np.prod(_BINS)).astype(np.int32)
