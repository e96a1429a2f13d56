"""Filling in the predictions that a model could not make, from the nearest frame."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from faceshard.metrics import Floats
from faceshard.pipeline.scoring.match import joined
from faceshard.workers.annotate.pairs import Rows


def people(wanted: pa.Table) -> Rows:
    """Number the people of all sources. A row without a source or a frame gets a number of its own."""
    names = joined(wanted["source"], wanted["person"].fill_null(""))
    numbers = names.combine_chunks().dictionary_encode().indices.fill_null(-1).to_numpy()
    alone = (numbers < 0) | wanted["frame"].is_null().to_numpy()
    return np.where(alone, -1 - np.arange(len(wanted)), numbers)


def filled(values: Floats, groups: Rows, frames: Rows, constant: float) -> tuple[Floats, NDArray[np.bool_]]:
    """Replace each NaN by the value of its group's nearest frame, or of the earlier one in a tie.

    A group without any value gets `constant`. The second result says which rows got it.
    """
    order = np.lexsort((frames, groups))
    sorted_values, groups, frames = values[order], groups[order], frames[order]
    places, has = np.arange(len(order)), ~np.isnan(sorted_values)
    before = np.maximum.accumulate(np.where(has, places, 0))
    after = np.minimum.accumulate(np.where(has, places, len(order) - 1)[::-1])[::-1]
    back, on = (
        np.where(has[near] & (groups[near] == groups), abs(frames[near] - frames), np.inf)
        for near in (before, after)
    )
    lone = np.isinf(back) & np.isinf(on)
    result = np.where(lone, constant, sorted_values[np.where(back <= on, before, after)])
    undo = np.argsort(order)
    return np.where(np.isnan(values), result[undo], values), lone[undo]
