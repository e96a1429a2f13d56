"""Label values on their way from cells to rows: a float array for each column, with NaN for unknown."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faceshard.pipeline.tabular.sheet import Sheet
from faceshard.schemas.tables import TASK_SPLITS
from faceshard.vocabulary import EXPRESSIONS

Floats = NDArray[np.floating[Any]]
Values = dict[str, Floats]

HELD_OUT = ("train", "val", "test")
"""A split's value is its place here."""

MAX_FRAME = 10**15

_ADJECTIVES = {
    "anger": "angry",
    "disgust": "disgusted",
    "fear": "fearful afraid scared",
    "happiness": "happy joy",
    "sadness": "sad",
    "surprise": "surprised",
    "contempt": "contemptuous",
}
EXPRESSION_NAMES = {name: name for name in EXPRESSIONS} | {
    other: name for name, others in _ADJECTIVES.items() for other in others.split()
}

UNIT_NAMES = frozenset(f"au{gap}{unit}" for unit in range(1, 100) for gap in ("", "_", "0", "_0"))


def unit_of(name: str) -> int | None:
    """The action unit that a header's word names."""
    return int(match[1]) if (match := re.fullmatch(r"au_?0?([1-9]\d?)", name)) else None


def affect(sheet: Sheet, unknown: Collection[float], names: Iterable[str] = ("valence", "arousal")) -> Values:
    return {name: sheet.numbers(name, -1, 1, unknown=unknown) for name in names}


def occurrence(sheet: Sheet, column: int | str, unknown: Collection[float]) -> Floats:
    return sheet.numbers(column, 0, 1, unknown=unknown, whole=True).astype(np.float32)


def active(intensity: Floats, threshold: int) -> Floats:
    return np.where(np.isnan(intensity), np.nan, intensity >= threshold)


def frame_numbers(sheet: Sheet, column: int | str) -> NDArray[np.int64]:
    return sheet.numbers(column, 0, MAX_FRAME, whole=True, required=True).astype(np.int64)


def tasks_of(columns: Iterable[str]) -> list[str]:
    """The split columns of the tasks that these columns label."""
    tasks = {"valence": "split_va", "arousal": "split_va", "expression_id": "split_expression"}
    found = {"split_au" if name.startswith("au") else tasks.get(name) for name in columns}
    return [task for task in TASK_SPLITS if task in found]


def with_split(values: Values, split: str | None) -> Values:
    if split is None:
        return values
    ranks = np.full(len(next(iter(values.values()))), HELD_OUT.index(split), np.float32)
    return values | dict.fromkeys(tasks_of(values), ranks)


def laid_out(sheet: Sheet, names: Sequence[str]) -> Sheet:
    """For a format with fixed columns. A header that names them all may have them in another order."""
    found = [f"au{unit}" if (unit := unit_of(name)) else name for name in sheet.names]
    if set(names) <= set(found):
        sheet.check_width(len(found))
        return sheet.named(found)
    for index, name in enumerate(found):
        if name in names and index != names.index(name):
            sheet.fail(None, f"the columns should be {', '.join(names)}.")
    sheet.check_width(len(names))
    return sheet.named(names)


def five_points(points: Floats) -> Floats:
    """From rows of 68 points, x then y: the middle of each eye, the nose's tip, the mouth's ends."""
    each = points.reshape(-1, 68, 2)
    return np.hstack([each[:, 36:42].mean(1), each[:, 42:48].mean(1), each[:, 30], each[:, 48], each[:, 54]])
