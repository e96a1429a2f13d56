"""An exact search for the pairs of vectors whose cosine reaches a threshold.

Most pairs are ruled out by their short *sketches*. A sketch holds a vector's main components, and then the
length of what those leave out. The product of two sketches is never below the vectors' cosine, whatever the
components are, so no pair is missed. Only the pairs that pass are compared in full.
"""

from collections.abc import Container, Iterator
from typing import Self

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]  # [count, features]; each has length one or zero
Rows = NDArray[np.int64]

_TILE = 64  # rows compared at once; their products with a block of queries fit in the processor's cache
_CROWDED = 0.06  # if a larger share of pairs pass, a product of the full vectors sifts them faster
_SKETCH = 64  # numbers in a sketch
_SAMPLE = 4096  # vectors from which the main components are estimated
_ROUNDING = 1e-5


def main_components(vectors: Vectors) -> Vectors:
    """Return an orthonormal basis [features, components]. A rough basis costs speed, but no accuracy."""
    sample = np.array(vectors[:: -(-len(vectors) // _SAMPLE)])
    basis = sample[:: -(-len(sample) // (2 * _SKETCH))].T
    for _ in range(3):
        stretched = (sample.T @ (sample @ basis)).astype(np.float64)
        basis = np.linalg.svd(stretched, full_matrices=False)[0].astype(np.float32)
    return np.ascontiguousarray(basis[:, : _SKETCH - 1])


class Index:
    """The rows of `vectors` that have been added for searching. `vectors` may be mapped from a file."""

    def __init__(self, vectors: Vectors, basis: Vectors, threshold: float) -> None:
        self._vectors, self._basis, self._threshold = vectors, basis, threshold - _ROUNDING
        self._tiles: list[tuple[Rows, Vectors]] = []

    def add(self, rows: Rows) -> Self:
        for start in range(0, len(rows), _TILE):
            tile = rows[start : start + _TILE]
            self._tiles.append((tile, self._sketches(self._vectors[tile])))
        return self

    def matches(self, queries: Vectors, skipped: Container[int] = ()) -> Iterator[tuple[int, int, float]]:
        """Yield each match as its position in `queries`, its row and its cosine, in the rows' order.

        Rows in `skipped` are not compared. The caller may add to it while it iterates.
        """
        asking, floor = np.ascontiguousarray(self._sketches(queries).T), self._threshold - 10 * _ROUNDING
        for tile, sketches in self._tiles:
            passed = sketches @ asking >= floor
            if np.count_nonzero(passed) > _CROWDED * passed.size:
                passed = self._vectors[tile] @ queries.T >= floor
            for number in np.flatnonzero(passed.any(axis=1)).tolist():
                if (row := int(tile[number])) not in skipped:
                    (asked,) = passed[number].nonzero()
                    # A matrix product would round differently in each batch, and so could change a verdict.
                    cosines = np.vecdot(queries.take(asked, axis=0), self._vectors[row])
                    for position, cosine in zip(asked.tolist(), cosines.tolist(), strict=True):
                        if cosine >= self._threshold:
                            yield position, row, cosine

    def _sketches(self, vectors: Vectors) -> Vectors:
        main = vectors @ self._basis
        rest = np.vecdot(vectors, vectors) - np.vecdot(main, main)
        return np.column_stack([main, np.sqrt(np.maximum(rest, 0) + _ROUNDING)])
