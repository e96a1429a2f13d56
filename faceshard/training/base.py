"""What faces, sequences and clips have in common."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from faceshard.dataset import Dataset
from faceshard.errors import UsageError
from faceshard.store.pool import ShardPool
from faceshard.training.labels import Affect
from faceshard.training.spill import SPAN, Indices, Records, Texts

Place = Dataset | str | os.PathLike[str]
Batch = dict[str, Any]
Seed = list[int] | None
_SPLITS = ("train", "val", "test")


class Samples(ABC):
    """A map-style dataset of NumPy arrays, which PyTorch's `DataLoader` takes as it is.

    Attributes:
        datasets: each at the version that it had when this was made.
        expressions: the names of the classes in `expression`.
        action_units: the numbers of the columns of `au`.
    """

    buffer: int
    """How many samples a stream mixes by default."""
    run: int
    """How many neighbours a stream reads together."""

    def __init__(
        self,
        datasets: Place | Sequence[Place],
        split: str | Sequence[str] | None,
        expressions: Iterable[str] | None,
        action_units: Iterable[int] | None,
    ) -> None:
        places = [datasets] if isinstance(datasets, Dataset | str | os.PathLike) else datasets
        self.datasets = [place if isinstance(place, Dataset) else Dataset(place) for place in places]
        if not self.datasets:
            raise UsageError("Name at least one dataset.")
        self._splits = [split] if isinstance(split, str) else split
        for name in self._splits or ():
            check_choice("split", name, _SPLITS)
        self._affect = Affect.of(self.datasets, expressions, action_units)
        self.expressions, self.action_units = self._affect.expressions, self._affect.action_units
        self._shards, self._texts = ShardPool(), Texts()

    def __repr__(self) -> str:
        places = ", ".join(f"{each.location} version {each.version}" for each in self.datasets)
        return f"<faceshard.{type(self).__name__}: {len(self):,} of {places}>"

    def __getitem__(self, index: int) -> Batch:
        wanted = np.array([range(len(self))[index]])
        return {name: values[0] for name, values in self.decode(wanted, self.fetch(wanted), None).items()}

    def __getitems__(self, indices: Sequence[int]) -> list[Batch]:
        """What `DataLoader` calls. It must not bypass a subclass's own `__getitem__`."""
        if type(self).__getitem__ is not Samples.__getitem__:
            return [self[index] for index in indices]
        batch = self.batch(indices)
        return [dict(zip(batch, values, strict=True)) for values in zip(*batch.values(), strict=True)]

    def batch(self, indices: Sequence[int] | Indices) -> Batch:
        """These samples, stacked."""
        wanted = np.asarray(indices).astype(np.int64, casting="same_kind")
        if ((wanted < -len(self)) | (wanted >= len(self))).any():
            raise IndexError(f"There are {len(self):,} samples.")
        wanted %= len(self)
        return self.decode(wanted, self.fetch(wanted), None)

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def fetch(self, indices: Indices) -> Any:
        """What `decode` needs from the shards for any of these samples."""

    @abstractmethod
    def decode(self, indices: Indices, fetched: Any, seed: Seed) -> Batch:
        """Without a seed, random choices follow NumPy's global one, which PyTorch sets for each worker."""

    @abstractmethod
    def classes(self, name: str, indices: Indices) -> Records:
        """bool [samples, classes]: which classes of a label each sample has."""

    def _check_found(self, dataset: Dataset, count: int, what: str) -> None:
        """One of several datasets must not drop out of a training run unnoticed."""
        if not count:
            where = f" in the split {' or '.join(self._splits)}" if self._splits else ""
            raise UsageError(f"{dataset.location} has no {what}{where}. See `faceshard info`.")


class Extras:
    """Columns that are passed on as they are: strings, numbers, and lists of a fixed size."""

    def __init__(self, names: Sequence[str], schemas: Sequence[pa.Schema], texts: Texts) -> None:
        types = {field.name: field.type for schema in schemas for field in schema}
        self.names, self._texts = list(dict.fromkeys(names)), texts
        self.dtype = np.dtype([(name, *self._field(name, types.get(name))) for name in self.names])

    def pack(self, table: pa.Table) -> Records:
        packed = np.zeros(len(table), self.dtype)
        for name in self.names:
            out = packed[name]
            if name not in table.column_names:
                out[...] = 0 if out.dtype == SPAN else np.nan
            elif out.dtype == SPAN:
                out[...] = self._texts.add(table[name])
            elif out.ndim == 2:
                out[...] = np.nan
                values = pc.list_flatten(table[name]).to_numpy()
                out[table[name].is_valid().to_numpy()] = values.reshape(-1, out.shape[1])
            else:
                out[...] = table[name].cast(pa.float64()).to_numpy()
        return packed

    def unpack(self, packed: Records) -> Batch:
        columns = {name: packed[name] for name in self.names}
        return {
            name: self._texts.read(values) if values.dtype == SPAN else values.copy()
            for name, values in columns.items()
        }

    @staticmethod
    def _field(name: str, kind: pa.DataType | None) -> tuple[Any, ...]:
        if kind is None:
            raise UsageError(f"There is no column {name!r}.")
        if kind == pa.string():
            return (SPAN,)
        if pa.types.is_fixed_size_list(kind):
            return np.float32, (kind.list_size,)
        if pa.types.is_primitive(kind):
            return (np.float32,)
        raise UsageError(f"The column {name!r} holds {kind}, which cannot be stacked into a batch.")


def columns_in(condition: pc.Expression | None, schema: pa.Schema) -> list[str]:
    """Those that it cannot do without, which pyarrow has no direct way to tell."""
    if condition is None:
        return []
    empty = schema.empty_table()
    try:
        if not isinstance(condition, pc.Expression):
            raise TypeError('write it like pyarrow.compute.field("score") > 0.9')
        empty.filter(condition)
    except (pa.ArrowException, TypeError) as error:
        problem = str(error).partition(" in source:")[0]
        raise UsageError(
            f"Cannot filter by {condition}: {problem}. The columns: {', '.join(schema.names)}."
        ) from None
    needed = []
    for name in schema.names:
        try:
            empty.drop_columns(name).filter(condition)
        except pa.ArrowInvalid:
            needed.append(name)
    return needed


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise UsageError(f"{name}={value!r} should be one of {', '.join(map(repr, choices))}.")


def check_counts(**counts: int | None) -> None:
    for name, value in counts.items():
        if value is not None and (not isinstance(value, int | np.integer) or value < 1):
            raise UsageError(f"{name}={value!r} should be a whole number from 1.")
