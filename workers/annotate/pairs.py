"""Pairing labels with frames and faces, as arrays of row positions."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Rows = NDArray[np.int64]
WHOLE = -(2**62)  # the frame of a label on a whole source; an offset can make real ones negative


class Pairs(NamedTuple):
    targets: Rows
    labels: Rows


NO_PAIRS = Pairs(np.empty(0, np.int64), np.empty(0, np.int64))


def concatenated(found: Iterable[Pairs]) -> Pairs:
    return Pairs(*map(np.concatenate, zip(*found, strict=True)))


def ranges(starts: Rows, ends: Rows) -> Pairs:
    """Label i with every target from `starts[i]` up to `ends[i]`."""
    counts = np.maximum(ends - starts, 0)
    labels = np.repeat(np.arange(len(starts)), counts)
    return Pairs(np.arange(len(labels)) + np.repeat(starts - counts.cumsum() + counts, counts), labels)


def by_frame(target_frames: Rows, label_frames: Rows) -> Pairs:
    """Every target and label with the same frame number. `target_frames` never fall."""
    whole = label_frames == WHOLE
    starts = np.where(whole, 0, np.searchsorted(target_frames, label_frames, "left"))
    return ranges(
        starts, np.where(whole, len(target_frames), np.searchsorted(target_frames, label_frames, "right"))
    )


def best_of_each(groups: Rows, merits: NDArray[np.float64]) -> Rows:
    """The position of the highest merit in each group."""
    order = np.lexsort((-merits, groups))
    return order[np.diff(groups[order], prepend=-1) != 0]


def gathered(labels: pa.Table, pairs: Pairs, targets: int, breadth: Rows) -> pa.Table:
    """A row for each target. Each column takes the value of the narrowest of its labels that has one."""
    order = np.lexsort((breadth[pairs.labels], pairs.targets))
    target, label = pairs.targets[order], pairs.labels[order]
    ranks = np.arange(len(target)) - np.searchsorted(target, target)
    layers = []
    for rank in range(ranks.max(initial=0) + 1):
        taken = np.full(targets, -1)
        taken[target[ranks == rank]] = label[ranks == rank]
        layers.append(labels.take(pa.array(taken, mask=taken < 0)))
    if len(layers) == 1:
        return layers[0]
    return pa.table({name: pc.coalesce(*(layer[name] for layer in layers)) for name in labels.column_names})
