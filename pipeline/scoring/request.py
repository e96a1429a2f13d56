"""What `faceshard score` was asked, and what scoring affect and tags have in common."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from faceshard.errors import UsageError
from faceshard.pipeline.scoring.match import NONE, Match, described

Flags = NDArray[np.bool_]

_MOST_WANTED = ("val", "test", "train", "all")


@dataclass(frozen=True)
class Request:
    path: Path
    metrics: list[str]
    split: str | None
    classes: list[str]
    units: list[int]
    fill: bool
    skip_absent: bool

    def choose_split(self, match: Match, wanted: pa.Table, labelled: Callable[[str], Flags]) -> str:
        """The one asked for, or else the first that the file has a prediction for."""
        if self.split and not labelled(self.split).any():
            others = [split for split in _MOST_WANTED if labelled(split).any()]
            raise UsageError(
                f"There is no label to score in {self.split}. Try --split {' or '.join(others)}."
            )
        for split in [self.split] if self.split else _MOST_WANTED:
            if (match.rows[labelled(split)] != NONE).any():
                return split
        example = described(wanted, int(labelled(self.split or "all").argmax()))
        raise UsageError(
            f"No row of {self.path} is for a label of {self.split or 'this dataset'}, such as {example}."
        )

    def refuse_missing(
        self, what: str, split: str, wanted: pa.Table, missing: Flags, unseen: Flags, lack: str
    ) -> NoReturn:
        """`unseen` rows are those that no model could have been shown."""
        if (skipped := missing & ~unseen).any():
            missing, advice = skipped, "Is the file whole, and for this split? --split chooses another."
        else:
            advice = f"They have {lack}, but they count. Predict them too, or give --fill."
            if wanted["source"].filter(missing).null_count:
                advice += " --skip-absent leaves out those whose file is not in the dataset."
        raise UsageError(
            f"{self.path} has no {what} for {missing.sum():,} of the labels in {split}, such as "
            f"{described(wanted, int(missing.argmax()))}. {advice}"
        )


@dataclass
class Result:
    """Attributes:
    metrics: each set's figures. Its main one is `score`.
    labels: how many were scored, by task.
    filled: labels whose prediction was filled in.
    skipped: labels that `--skip-absent` or `--classes` left out.
    unused: rows of the file that are for no label.
    """

    split: str
    metrics: dict[str, dict[str, float]] = field(default_factory=dict)
    labels: dict[str, int] = field(default_factory=dict)
    filled: int = 0
    skipped: int = 0
    unused: int = 0
