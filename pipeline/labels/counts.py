"""How often each expression and action unit occurs, as the ABAW paper's tables have it."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from faceshard.vocabulary import EXPRESSIONS

_SPLITS = ("train", "val", "test", None)
COUNTED_COLUMNS = re.compile(r"key|source|split_.*|valence|expression|au\d+")


def label_counts(labels: pa.Table) -> dict[str, dict[str, Any]]:
    """For each split that has labels (`none` for no split), each task counted in its own.

    Each has `valence_arousal`, a count; `expressions`, a count by name; and `action_units`, by column
    name, how many labels are `active` and how many are `known`. `labels` needs only `COUNTED_COLUMNS`.
    """
    counts: dict[str, dict[str, Any]] = {}
    labels = _once(labels)
    units = [name for name in labels.column_names if re.fullmatch(r"au\d+", name)]
    for split in _SPLITS:
        va, expression, au = (
            labels.select(columns).filter(
                labels[task].is_null() if split is None else pc.equal(labels[task], split)
            )
            for task, columns in (
                ("split_va", ["valence"]),
                ("split_expression", ["expression"]),
                ("split_au", units),
            )
        )
        names = {
            each["values"]: each["counts"] for each in pc.value_counts(expression["expression"]).to_pylist()
        }
        known = {unit: len(au) - au[unit].null_count for unit in units}
        found = {
            "valence_arousal": len(va) - va["valence"].null_count,
            "expressions": {name: names[name] for name in in_order(names.keys() - {None})},
            "action_units": {
                unit: {"active": pc.sum(au[unit]).as_py(), "known": count}
                for unit, count in known.items()
                if count
            },
        }
        if any(found.values()):
            counts[split or "none"] = found
    return counts


def in_order(expressions: Collection[str]) -> list[str]:
    """The usual names as the papers list them, then the user's own."""
    return [name for name in EXPRESSIONS if name in expressions] + sorted(set(expressions) - set(EXPRESSIONS))


def _once(labels: pa.Table) -> pa.Table:
    """A label that two cameras share has rows for each. Those of one are kept."""
    keys, sources = (
        labels[name].dictionary_encode(null_encoding="encode").combine_chunks().indices.to_numpy()
        for name in ("key", "source")
    )
    owners = np.empty(len(keys), sources.dtype)
    owners[keys] = sources
    return labels if (kept := owners[keys] == sources).all() else labels.filter(kept)
