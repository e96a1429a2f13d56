"""Reading what the page needs: whole columns of numbers and names, and pictures only from a few rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from faceshard.dataset import Dataset
from faceshard.errors import DatasetError
from faceshard.schemas.shape import Shape
from faceshard.store.columns import conformed
from faceshard.store.manifest import Shard

T = TypeVar("T")
Rows = NDArray[np.int64]
"""Positions in a table, which count through its shards in the manifest's order."""

_READERS = 8  # on S3 they mostly wait
# Any column may be asked for. One that a dataset or its format lacks is all null.
_SCHEMAS = Shape(folds=True, tags=True, action_units=()).schemas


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


def read_columns(dataset: Dataset, table: str, columns: Sequence[str]) -> pa.Table:
    known = _SCHEMAS[table]
    # Those it does not know are action units.
    schema = pa.schema(known.field(name) if name in known.names else (name, pa.int8()) for name in columns)

    def read(shard: Shard) -> pa.Table:
        with _opened(dataset, shard) as parquet:
            present = [name for name in columns if name in parquet.schema_arrow.names]
            return conformed(parquet.read(present, use_threads=False), schema).combine_chunks()

    with ThreadPoolExecutor(_READERS) as readers:
        return pa.concat_tables([schema.empty_table(), *readers.map(read, dataset.manifest.shards(table))])


def read_cells(
    dataset: Dataset, table: str, rows: Iterable[int], columns: Sequence[str], use: Callable[..., T]
) -> dict[int, T]:
    """What `use` makes of these columns' values in each row. Only their row groups are read."""
    shards = dataset.manifest.shards(table)

    def read(job: tuple[int, int, Rows]) -> dict[int, T]:
        number, first, inside = job
        made = {}
        with _opened(dataset, shards[number]) as parquet:
            sizes = [parquet.metadata.row_group(group).num_rows for group in range(parquet.num_row_groups)]
            for group, start, offsets in _grouped(inside, sizes):
                cells = parquet.read_row_group(group, columns, use_threads=False)
                for offset in offsets.tolist():
                    made[first + start + offset] = use(*(cells[name][offset].as_py() for name in columns))
        return made

    jobs = _grouped(np.unique(np.fromiter(rows, np.int64)), [shard.rows for shard in shards])
    with ThreadPoolExecutor(_READERS) as readers:
        return {row: made for some in readers.map(read, jobs) for row, made in some.items()}


def spread(rows: Rows, most: int) -> list[int]:
    """Evenly spaced ones, each from the middle of its share."""
    count = min(most, len(rows))
    return rows[(2 * np.arange(count) + 1) * len(rows) // max(2 * count, 1)].tolist()


def flags(values: pa.ChunkedArray) -> NDArray[np.bool_]:
    """Null counts as false."""
    return pc.fill_null(values, False).to_numpy(zero_copy_only=False)


def _grouped(rows: Rows, sizes: Sequence[int]) -> Iterator[tuple[int, int, Rows]]:
    """For each block that holds some of the sorted `rows`: its number, its start and their offsets."""
    starts = np.cumsum([0, *sizes])
    edges = np.searchsorted(rows, starts)
    for block in np.flatnonzero(np.diff(edges)).tolist():
        yield block, int(starts[block]), rows[edges[block] : edges[block + 1]] - starts[block]


@contextmanager
def _opened(dataset: Dataset, shard: Shard) -> Iterator[pq.ParquetFile]:
    try:
        with dataset.open_file(shard.key) as file:
            yield pq.ParquetFile(file, pre_buffer=True)
    except (OSError, pa.ArrowException) as error:
        raise DatasetError(
            f"Cannot read {dataset.location}/{shard.key}: {error}. Run `faceshard verify` on the dataset."
        ) from error
