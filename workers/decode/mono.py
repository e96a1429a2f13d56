"""Mixing two channels into one without losing the sound.

Their mean is silence where one is the other's inverse, as a miswired cable makes it, and is half as loud
where one is dead. There the louder channel is taken alone. Each moment is judged by the second around it,
on a fixed grid, so that a clip has the same samples as that part of the whole sound.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

CELL = 1600  # samples from one judgement to the next
MARGIN = 5 * CELL  # samples on each side that a judgement looks at
# Between each pair of values, the mix goes over from the mean to one channel.
_OPPOSED = (0.4, 0.6)  # the channels' correlation, negated
_DEAD_DECIBELS = (40, 50)  # how much quieter one channel is


def mixed(stereo: NDArray[np.int16]) -> NDArray[np.int16]:
    """Mix [samples, 2] that begin and end on the grid of cells. The result lacks `MARGIN` at each end."""
    cells = stereo.T.astype(np.float64, order="C").reshape(2, -1, CELL)
    waves = cells - cells.mean(axis=2, keepdims=True).round()  # whole numbers add up the same in any order
    products = np.einsum("acs,bcs->abc", waves, waves).reshape(4, -1)
    left, shared, _, right = sliding_window_view(products, 2 * MARGIN // CELL, axis=1).sum(axis=2)
    left, right = left + 1, right + 1
    opposed = np.interp(-shared / np.sqrt(left * right), _OPPOSED, (0, 1))
    alone = np.maximum(opposed, np.interp(np.abs(10 * np.log10(left / right)), _DEAD_DECIBELS, (0, 1)))
    cells = cells[:, MARGIN // CELL : -MARGIN // CELL]
    if not alone.any():
        return ((cells[0] + cells[1] + 1).astype(np.int32) >> 1).astype("<i2").ravel()
    # An opposed right channel is inverted, so that going over from one channel to the other cancels nothing.
    chosen = np.where(right > 2 * left, [0 * alone, np.where(opposed, -1, 1)], [[1], [0]])
    weights = (1 - alone) / 2 + alone * chosen
    ramps = weights[:, :-1, None] + np.diff(weights)[..., None] * (np.arange(CELL) / CELL)
    return np.floor((cells * ramps).sum(axis=0) + 0.5).clip(-32768, 32767).astype("<i2").ravel()
