"""Picking the few rows that the report shows, and reading their pictures."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from faceshard.dataset import Dataset
from faceshard.store.shards import read_rows_at

T = TypeVar("T")
Rows = NDArray[np.int64]
"""Positions in a table, which count through its shards in the manifest's order."""

_READERS = 8


@dataclass(frozen=True)
class Listing:
    """The first few rows of a list, and how long it is."""

    rows: list[Any]
    total: int

    @classmethod
    def of(cls, table: pa.Table, most: int) -> "Listing":
        return cls(table.slice(0, most).to_pylist(), len(table))

    def __bool__(self) -> bool:
        return bool(self.total)


def read_cells(
    dataset: Dataset, table: str, rows: Iterable[int], columns: Sequence[str], use: Callable[..., T]
) -> dict[int, T]:
    """Return what `use` makes of these columns' values in each row, by the row's position."""
    shards, wanted = dataset.manifest.shards(table), sorted(set(rows))

    def read(positions: list[int]) -> list[T]:
        found = read_rows_at(dataset.storage, shards, positions, columns)
        return [use(*(row[name] for name in columns)) for row in found]

    shares = [share.tolist() for share in np.array_split(wanted, _READERS)]
    return dict(zip(wanted, chain.from_iterable(dataset.storage.each(read, shares)), strict=True))


def spread(rows: Rows, most: int) -> list[int]:
    """Pick up to `most` evenly spaced rows, each from the middle of its share."""
    count = min(most, len(rows))
    return rows[(2 * np.arange(count) + 1) * len(rows) // max(2 * count, 1)].tolist()


def commonest(table: pa.Table, column: str) -> pa.Table:
    """Return a column's distinct values with their `count_all`, the most frequent first."""
    counts = table.group_by(column).aggregate([([], "count_all")])
    return counts.sort_by([("count_all", "descending"), (column, "ascending")])


def flags(values: pa.ChunkedArray) -> NDArray[np.bool_]:
    """Return a boolean column as a NumPy array, in which null is False."""
    return pc.fill_null(values, False).to_numpy(zero_copy_only=False)
