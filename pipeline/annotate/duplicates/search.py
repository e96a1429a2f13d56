"""Finding every pair of vectors within a cosine, without comparing most pairs in full.

faiss searches short *sketches*: a vector's main components, then the length of what they leave out. The
product of two sketches is never below the vectors' cosine, so no pair is missed, whatever the components
are. The pairs that pass are then compared in full. The result is that of an exact search.
"""

from collections.abc import Iterator
from typing import Self

import numpy as np
from numpy.typing import NDArray

from faceshard.pipeline.annotate.duplicates.blas import faiss

Vectors = NDArray[np.float32]
"""[count, features], each of unit length or zero."""
Rows = NDArray[np.int64]

BLOCK = 2048
_TILE = 8192  # with BLOCK, bounds the pairs that are held at once
_SKETCH = 64
_SAMPLE = 4096
_ROUNDING = 1e-5


def main_components(vectors: Vectors) -> Vectors:
    """[features, components], orthonormal. Rough ones cost some speed and no accuracy."""
    sample = np.array(vectors[:: -(-len(vectors) // _SAMPLE)])
    basis = sample[:: -(-len(sample) // (2 * _SKETCH))].T
    for _ in range(3):
        stretched = (sample.T @ (sample @ basis)).astype(np.float64)
        basis = np.linalg.svd(stretched, full_matrices=False)[0].astype(np.float32)
    return np.ascontiguousarray(basis[:, : _SKETCH - 1])


class Index:
    """Searches the rows of `vectors` that were added. They may be mapped from a file."""

    def __init__(self, vectors: Vectors, basis: Vectors, threshold: float) -> None:
        self._vectors, self._basis, self._threshold = vectors, basis, threshold - _ROUNDING
        self._tiles: list[tuple[faiss.IndexFlatIP, Rows]] = []

    def add(self, rows: Rows) -> Self:
        for start in range(0, len(rows), BLOCK):
            block = rows[start : start + BLOCK]
            if not self._tiles or len(self._tiles[-1][1]) + len(block) > _TILE:
                self._tiles.append((faiss.IndexFlatIP(self._basis.shape[1] + 1), rows[:0]))
            tile, held = self._tiles[-1]
            tile.add(self._sketches(self._vectors[block]))
            self._tiles[-1] = tile, np.concatenate([held, block])
        return self

    def matches(self, queries: Vectors) -> Iterator[tuple[int, int, float]]:
        """A position in `queries` (at most `BLOCK`), a row that it matches, and their cosine.

        In an index of up to `BLOCK` rows, the positions never fall.
        """
        sketches = self._sketches(queries)
        for tile, held in self._tiles:
            ends, _, found = tile.range_search(sketches, self._threshold - 10 * _ROUNDING)
            counts = (ends[1:] - ends[:-1]).astype(np.int64)
            asked, rows = np.repeat(np.arange(len(queries)), counts), held[found]
            cosines = _products(queries, asked, self._vectors, rows)
            close = cosines >= self._threshold
            yield from zip(asked[close].tolist(), rows[close].tolist(), cosines[close].tolist(), strict=True)

    def _sketches(self, vectors: Vectors) -> Vectors:
        main = vectors @ self._basis
        rest = np.einsum("ij,ij->i", vectors, vectors) - np.einsum("ij,ij->i", main, main)
        return np.column_stack([main, np.sqrt(np.maximum(rest, 0) + _ROUNDING)])


def _products(left: Vectors, left_rows: Rows, right: Vectors, right_rows: Rows) -> NDArray[np.float32]:
    """Pair by pair, without gathering copies, and to the same last digit in any batch."""
    left, products = np.ascontiguousarray(left), np.empty(len(left_rows), np.float32)
    pointers = [faiss.swig_ptr(np.asarray(each)) for each in (left, left_rows, right, right_rows, products)]
    faiss.pairwise_indexed_inner_product(left.shape[1], len(products), *pointers)  # type: ignore[attr-defined]
    return products
