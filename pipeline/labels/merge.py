"""Making one row of all that the files say about one key."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from faceshard.pipeline.labels.values import Values

_EXAMPLES = 3


class Part(NamedTuple):
    """Rows of one file. `ids` are frame numbers, or numbers that stand for keys."""

    path: Path
    lines: NDArray[np.int64]
    ids: NDArray[np.int64]
    values: Values


@dataclass
class Repeats:
    """Merges rows, and keeps count of the keys that came more than once."""

    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(("same", "value", "split"), 0))
    examples: dict[str, list[str]] = field(default_factory=lambda: {"same": [], "value": [], "split": []})

    def merge(self, parts: Sequence[Part], key_of: Callable[[int], str]) -> tuple[NDArray[np.int64], Values]:
        """Each id once, rising. A disputed value is unknown, and a disputed split is the most held-out."""
        ids = np.unique(np.concatenate([part.ids for part in parts]))
        places = [np.searchsorted(ids, part.ids) for part in parts]
        found = {kind: np.zeros(len(ids), bool) for kind in self.counts}
        merged = {}
        for name in dict.fromkeys(name for part in parts for name in part.values):
            given = [
                (at, part.values[name]) for at, part in zip(places, parts, strict=True) if name in part.values
            ]
            at, values = (np.concatenate(each) for each in zip(*given, strict=True))
            highest = merged[name] = np.full(len(ids), np.nan, values.dtype)
            repeated = np.bincount(at, minlength=len(ids)) > 1
            if not repeated.any():
                highest[at] = values
                continue
            lowest = highest.copy()
            np.fmax.at(highest, at, values)
            np.fmin.at(lowest, at, values)
            disputed = lowest < highest
            if name.startswith("split"):
                found["split"] |= disputed
            else:
                found["same"] |= repeated
                found["value"] |= disputed
                highest[disputed] = np.nan
        found["same"] &= ~(found["value"] | found["split"])
        for kind, matching in found.items():
            self.counts[kind] += int(matching.sum())
            for each in ids[matching][: _EXAMPLES - len(self.examples[kind])]:
                where = [
                    f"{part.path.name} line {n}" for part in parts for n in part.lines[part.ids == each][:4]
                ]
                self.examples[kind].append(f"{key_of(int(each))} ({', '.join(where[:4])})")
        return ids, merged

    def notes(self) -> list[str]:
        outcomes = {
            "same": "Repeated keys that agree, and count once",
            "value": "Repeated keys that disagree, whose disputed values are now unknown",
            "split": "Keys listed in two splits, which keep the more held-out one",
        }
        return [
            f"{outcomes[kind]}: {count:,}, such as {'; '.join(self.examples[kind])}."
            for kind, count in self.counts.items()
            if count
        ]
