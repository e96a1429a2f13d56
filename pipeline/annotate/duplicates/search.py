"""An exact search for the pairs of vectors whose cosine reaches a threshold.

Most pairs are ruled out by their short *sketches*. A sketch holds a vector's main components, and then the
length of what those leave out. The product of two sketches is never below the vectors' cosine, whatever the
components are, so no pair is missed. Only the pairs that pass are compared in full.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]  # [count, features]; each has length one or zero
Rows = NDArray[np.int64]

_BLOCK = 2048  # vectors that are searched for at once
_TILE = 64  # rows compared at once; their products with a block of queries fit in the processor's cache
_CROWDED = 0.06  # if a larger share of pairs pass, a product of the full vectors sifts them faster
_SKETCH = 64  # numbers in a sketch
_SAMPLE = 4096  # vectors from which the main components are estimated
_ROUNDING = 1e-5


def find_candidates(
    vectors: Vectors, first: int, settled: Iterable[tuple[Rows, Vectors]], threshold: float
) -> dict[int, Rows]:
    """Map the number of each of `vectors` that matches an earlier one to those numbers, the nearest first.

    `vectors` are numbered from `first`. `settled` holds blocks of other vectors, with lower numbers.
    """
    index = _Index(vectors, threshold)
    found: defaultdict[int, list[tuple[Rows, Vectors]]] = defaultdict(list)
    starts = range(0, len(vectors), _BLOCK)
    own = ((first + np.arange(len(vectors))[at : at + _BLOCK], vectors[at : at + _BLOCK]) for at in starts)
    for numbers, block in chain(settled, own):
        for row, positions, cosines in index.matches(block, numbers - first):
            found[first + row].append((numbers[positions], cosines))
    candidates = {}
    while found:
        video, pieces = found.popitem()
        numbers, cosines = map(np.concatenate, zip(*pieces, strict=True))
        candidates[video] = numbers[np.lexsort((numbers, -cosines))]
    return candidates


def _main_components(vectors: Vectors) -> Vectors:
    """Return an orthonormal basis [features, components]. A rough basis costs speed, but no accuracy."""
    sample = np.array(vectors[:: -(-len(vectors) // _SAMPLE)])
    basis = sample[:: -(-len(sample) // (2 * _SKETCH))].T
    for _ in range(3):
        stretched = (sample.T @ (sample @ basis)).astype(np.float64)
        basis = np.linalg.svd(stretched, full_matrices=False)[0].astype(np.float32)
    return np.ascontiguousarray(basis[:, : _SKETCH - 1])


class _Index:
    """Some vectors with their sketches. The vectors may be mapped from a file."""

    def __init__(self, vectors: Vectors, threshold: float) -> None:
        self._vectors, self._basis = vectors, _main_components(vectors)
        self._threshold = threshold - _ROUNDING
        self._tiles = [self._sketches(vectors[at : at + _TILE]) for at in range(0, len(vectors), _TILE)]

    def matches(self, queries: Vectors, after: Rows) -> Iterator[tuple[int, Rows, Vectors]]:
        """Yield each row that matches, with the positions in `queries` that it matches and their cosines.

        Each query is compared only with the rows that come after its number in `after`.
        """
        asking, floor = np.ascontiguousarray(self._sketches(queries).T), self._threshold - 10 * _ROUNDING
        for tile in range(max(after.min(initial=len(self._vectors)), 0) // _TILE, len(self._tiles)):
            start, passed = tile * _TILE, self._tiles[tile] @ asking >= floor
            if np.count_nonzero(passed) > _CROWDED * passed.size:
                passed = self._vectors[start : start + _TILE] @ queries.T >= floor
            for number in np.flatnonzero(passed.any(axis=1)).tolist():
                (asked,) = (passed[number] & (after < start + number)).nonzero()
                # A matrix product would round differently in each batch, and so could change a verdict.
                cosines = np.vecdot(queries.take(asked, axis=0), self._vectors[start + number])
                if (close := cosines >= self._threshold).any():
                    yield start + number, asked[close], cosines[close]

    def _sketches(self, vectors: Vectors) -> Vectors:
        main = vectors @ self._basis
        rest = np.vecdot(vectors, vectors) - np.vecdot(main, main)
        return np.column_stack([main, np.sqrt(np.maximum(rest, 0) + _ROUNDING)])
