"""What the formats' readers add their rows to."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from faceshard.pipeline.labels.labelset import PLACE, LabelSet
from faceshard.pipeline.labels.merge import Part, Repeats
from faceshard.pipeline.labels.sources import Matcher
from faceshard.pipeline.labels.values import HELD_OUT, Values
from faceshard.pipeline.tabular.sheet import Sheet
from faceshard.schemas.sections.labels import LabelRecipe
from faceshard.schemas.tables import label_values
from faceshard.workers.decode.source import Source

_TYPES = {field.name: field.type for field in (*PLACE, *label_values(range(100), range(100)))}


class Labels:
    def __init__(self, recipe: LabelRecipe, sources: Mapping[str, Source], *, ready_made: bool) -> None:
        self.recipe, self.ready_made = recipe, ready_made
        self.matcher = Matcher(sources)
        self.expressions: dict[int, str] = {}
        self.lines: dict[str, tuple[int, int]] = {}
        self.notes: list[str] = []
        self.repeats = Repeats()
        self._blocks: list[pa.Table] = []

    def by_key(self, files: Sequence[tuple[Sheet, pa.ChunkedArray, Values]]) -> tuple[pa.Array, Any, Values]:
        """Merges files that name each row. Returns the keys, the first row of each, and their values."""
        every = pa.chunked_array([chunk for _, keys, _ in files for chunk in keys.chunks], pa.string())
        encoded = every.combine_chunks().dictionary_encode()
        ids = encoded.indices.to_numpy().astype(np.int64)
        pieces = np.split(ids, np.cumsum([len(sheet) for sheet, _, _ in files])[:-1])
        parts = [
            Part(sheet.path, sheet.lines, piece, values)
            for (sheet, _, values), piece in zip(files, pieces, strict=True)
        ]
        _, values = self.repeats.merge(parts, lambda index: encoded.dictionary[index].as_py())
        return encoded.dictionary, np.unique(ids, return_index=True)[1], values

    def add(self, keys: pa.Array | Sequence[str], values: Values, **place: Any) -> None:
        """`place` holds columns of `PLACE`: each an array, a list, or one value for every row."""
        columns = {"key": keys, **place, **values}
        block = {
            name: _column(name, column, len(keys)) for name, column in columns.items() if column is not None
        }
        if "expression_id" in block:
            names = [self.expressions.get(each) for each in range(max(self.expressions, default=0) + 1)]
            block["expression"] = pa.array(names, pa.string()).take(block["expression_id"])
        self._blocks.append(pa.table(block))

    def count_lines(self, source: Source | None, counts: Sequence[int]) -> None:
        if source:
            known = (*self.lines.get(source.name, ()), *counts)
            self.lines[source.name] = min(known), max(known)

    def finish(self) -> LabelSet:
        present = {name for block in self._blocks for name in block.column_names}
        units, intensities = (
            tuple(sorted(int(match[1]) for name in present if (match := re.fullmatch(pattern, name))))
            for pattern in (r"au(\d+)", r"au(\d+)_intensity")
        )
        schema = pa.schema([*PLACE, *label_values(units, intensities)])
        # Absent columns all share these, where each of their own would cost a hundred megabytes.
        longest = max(map(len, self._blocks), default=0)
        nulls = {kind: pa.nulls(longest, kind) for kind in set(schema.types)}
        tables = [
            pa.table(
                [
                    block[each.name] if each.name in block.schema.names else nulls[each.type][: len(block)]
                    for each in schema
                ],
                schema,
            )
            for block in self._blocks
        ]
        rows = pa.concat_tables(tables) if tables else schema.empty_table()
        expressions = dict(sorted(self.expressions.items()))
        return LabelSet(rows, units, intensities, expressions, self.lines, self.notes + self.repeats.notes())


def _column(name: str, column: Any, count: int) -> pa.Array:
    kind = _TYPES[name]
    if isinstance(column, str | int):
        return pa.repeat(pa.scalar(column, kind), count)
    if not isinstance(column, np.ndarray):
        return column if isinstance(column, pa.Array | pa.ChunkedArray) else pa.array(column, kind)
    if column.ndim == 2:
        offsets = np.arange(count + 1, dtype=np.int32) * column.shape[1]
        unknown = pa.array(np.isnan(column).any(axis=1))
        lists = pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), column.astype(np.float32).ravel())
        return pc.if_else(unknown, None, lists)
    array = pa.array(column, from_pandas=True)
    return pa.array(HELD_OUT).take(array.cast(pa.int8())) if name.startswith("split") else array.cast(kind)
