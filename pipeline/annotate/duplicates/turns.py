"""Videos take turns, and each is kept unless it matches a reference or a video that is already kept.

As a result no two kept videos match, and each duplicate directly matches the video that it points to.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from faceshard.pipeline.annotate.duplicates.search import Index, Vectors, main_components
from faceshard.pipeline.annotate.duplicates.stored import Named

BLOCK = 2048  # videos that are searched for at once


def take_turns(
    names: Sequence[str], vectors: Vectors, settled: Iterable[Iterable[Named]], threshold: float
) -> dict[str, str]:
    """Map each name to the name of the video that is kept in its place, which may be the same.

    `settled` holds sets of videos that go before all of `names`. A match in an earlier set wins.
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
        numbers, block = rows.tolist(), vectors[rows]
        nearest: dict[int, tuple[float, int]] = {}
        _claim(kept.matches(block), numbers, nearest)
        unclaimed = Index(vectors, basis, threshold).add(rows[~np.isin(rows, list(nearest))])
        # Matches come in the rows' order, so a video is known to be a duplicate before it can claim another.
        _claim(unclaimed.matches(block, nearest), numbers, nearest)
        verdicts |= {row: names[other] for row, (_, other) in nearest.items()}
        kept.add(rows[~np.isin(rows, list(nearest))])
    return {name: verdicts.get(row, name) for row, name in enumerate(names)}


def _nearest_among(blocks: Iterable[Named], index: Index) -> dict[int, str]:
    """Name each row's nearest match in `blocks`. Ties go by name, so the blocks' order does not matter."""
    best: dict[int, tuple[float, str]] = {}
    for names, block in blocks:
        for position, row, cosine in index.matches(block):
            match = -cosine, names[position]
            best[row] = min(best.get(row, match), match)
    return {row: name for row, (_, name) in best.items()}


def _claim(
    matches: Iterable[tuple[int, int, float]], rows: list[int], nearest: dict[int, tuple[float, int]]
) -> None:
    """Record in `nearest` the negated cosine and the row of the closest match before each of `rows`."""
    for position, other, cosine in matches:
        if other < (row := rows[position]):
            match = -cosine, other
            nearest[row] = min(nearest.get(row, match), match)
