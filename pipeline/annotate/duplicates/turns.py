"""Videos take turns, and one is kept unless it matches a reference or a video that is kept already.

So no two kept videos match, and a duplicate matches the very video that it points to: likeness never chains.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from faceshard.pipeline.annotate.duplicates.search import BLOCK, Index, Rows, Vectors, main_components
from faceshard.pipeline.annotate.duplicates.stored import Named


def take_turns(
    names: Sequence[str], vectors: Vectors, settled: Iterable[Iterable[Named]], threshold: float
) -> dict[str, str]:
    """For each name, the one that is kept in its place, which may be itself.

    Args:
        settled: sets of videos that come before all these. A match in an earlier set wins.
    """
    basis = main_components(vectors)
    verdicts: dict[int, str] = {}
    waiting = np.arange(len(names))
    everyone = Index(vectors, basis, threshold).add(waiting)
    for blocks in settled:
        verdicts = _nearest_among(blocks, everyone) | verdicts
    del everyone
    waiting = np.delete(waiting, list(verdicts))

    kept = Index(vectors, basis, threshold)
    for start in range(0, len(waiting), BLOCK):
        rows = waiting[start : start + BLOCK]
        neighbours = Index(vectors, basis, threshold).add(rows)
        nearest = _nearest_kept(rows, vectors[rows], kept, neighbours)
        verdicts |= {row: names[other] for row, other in nearest.items()}
        kept.add(rows[~np.isin(rows, list(nearest))])
    return {name: verdicts.get(row, name) for row, name in enumerate(names)}


def _nearest_among(blocks: Iterable[Named], index: Index) -> dict[int, str]:
    """Ties go by name, so that the order of the blocks is of no account."""
    best: dict[int, tuple[float, str]] = {}
    for names, block in blocks:
        for position, row, cosine in index.matches(block):
            match = -cosine, names[position]
            best[row] = min(best.get(row, match), match)
    return {row: name for row, (_, name) in best.items()}


def _nearest_kept(rows: Rows, block: Vectors, kept: Index, neighbours: Index) -> dict[int, int]:
    """For each of `rows` that is a duplicate, the nearest that was kept before its turn."""
    best: dict[int, tuple[float, int]] = {}
    numbers = rows.tolist()
    for position, other, cosine in kept.matches(block):
        row, match = numbers[position], (-cosine, other)
        best[row] = min(best.get(row, match), match)
    # Matches come in the order of the queries, so a row's own fate is known before it claims later ones.
    rest = ~np.isin(rows, list(best))
    numbers = rows[rest].tolist()
    for position, row, cosine in neighbours.matches(block[rest]):
        other = numbers[position]
        if other < row and other not in best:
            best[row] = min(best.get(row, (-cosine, other)), (-cosine, other))
    return {row: other for row, (_, other) in best.items()}
