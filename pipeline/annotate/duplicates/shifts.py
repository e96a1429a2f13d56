"""Finding the shift in time at which two videos move most alike, by the Fourier transform.

The motion is coarse here, which makes the search quick, and leaves a cropped copy much like its original.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from faceshard.pipeline.annotate.duplicates.motion import Steps, motion, products

Spectrum = NDArray[np.complex64]
"""[frequencies, cells + 2]. After the cells' motion come its squared length, and a 1 for each step."""

_POOLED, _BLUR = 3, 1.5  # in cells of the signature
_LEAST_OVERLAP = 8  # in steps


class Shift(NamedTuple):
    score: float  # a Fisher z, which says how far the correlation lies beyond chance
    correlation: float
    steps: int  # the other video's step at which this one starts
    mirrored: bool


def coarse_motion(pictures: Steps) -> Steps:
    return motion(pictures, _BLUR)[:, 1::_POOLED, 1::_POOLED] * _POOLED


def spectrum(moves: Steps, size: int) -> Spectrum:
    """Transform a coarse motion. `size` must be at least the steps of both videos together."""
    columns = np.column_stack([moves.reshape(len(moves), -1), products(moves, moves), np.ones(len(moves))])
    return np.fft.rfft(columns, size, axis=0).astype(np.complex64, order="C")


def best_shifts(moves: Steps, others: Iterable[Spectrum], size: int) -> list[Shift]:
    """Return the best shift of a coarse motion, or of its mirror image, against each of the others."""
    ours = np.stack([spectrum(moves, size), spectrum(moves[..., ::-1], size)])
    crossed, tails = zip(
        *((np.vecdot(ours[..., :-2], each[:, :-2]), each[:, -2:].T.copy()) for each in others), strict=True
    )
    (their_squares, their_ones), (squares, ones) = np.stack(tails, axis=1), ours[0, :, -2:].T.conj()
    # Each is a sum over the steps that overlap, for every other video and every shift.
    our_sums, their_sums, overlaps = np.fft.irfft(
        [squares * their_ones, ones * their_squares, ones * their_ones]
    )
    evidence = np.sqrt(np.maximum(our_sums * their_sums, 1e-3))[:, None]
    correlations = (np.fft.irfft(crossed) / evidence).clip(-0.99, 0.99)
    enough = overlaps + 0.5 > np.minimum(overlaps.max(axis=1, keepdims=True), _LEAST_OVERLAP)
    scores = np.where(enough[:, None], np.arctanh(correlations) * np.sqrt(evidence), -np.inf)
    mirrored, places = np.divmod(scores.reshape(len(scores), -1).argmax(axis=1), size)
    best = np.arange(len(scores)), mirrored, places
    columns = scores[best], correlations[best], (places + len(moves)) % size - len(moves), mirrored == 1
    return list(map(Shift, *(column.tolist() for column in columns)))
