"""Pairing labels with frames and faces, as arrays of row positions."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.int64]
WHOLE = -(2**62)  # stands for the frame of a label on a whole source; -1 can be a real frame after an offset


class Pairs(NamedTuple):
    """The label at position `labels[i]` goes to the face or frame at position `targets[i]`."""

    targets: Rows
    labels: Rows


NO_PAIRS = Pairs(np.empty(0, np.int64), np.empty(0, np.int64))


def concatenated(found: Iterable[Pairs]) -> Pairs:
    return Pairs(*map(np.concatenate, zip(*found, strict=True)))


def ranges(starts: Rows, ends: Rows) -> Pairs:
    """Pair label i with every target from `starts[i]` up to `ends[i]`."""
    counts = np.maximum(ends - starts, 0)
    labels = np.repeat(np.arange(len(starts)), counts)
    return Pairs(np.arange(len(labels)) + np.repeat(starts - counts.cumsum() + counts, counts), labels)


def by_frame(target_frames: Rows, label_frames: Rows) -> Pairs:
    """Pair each label with the targets in its frame. `target_frames` must be sorted."""
    whole = label_frames == WHOLE
    starts = np.where(whole, 0, np.searchsorted(target_frames, label_frames, "left"))
    return ranges(
        starts, np.where(whole, len(target_frames), np.searchsorted(target_frames, label_frames, "right"))
    )


def best_of_each(groups: Rows, merits: NDArray[np.float64]) -> Rows:
    """Return the position of the highest merit in each group."""
    order = np.lexsort((-merits, groups))
    return order[np.diff(groups[order], prepend=-1) != 0]


def in_shares(points: NDArray[np.floating[Any]]) -> NDArray[np.bool_]:
    """Return whether each row of coordinates is in shares of the picture. No face is 2 pixels wide."""
    return points.max(axis=-1) < 2
