"""The request and result of `faceshard score`, and the checks that affect and tags share."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from faceshard.errors import UsageError
from faceshard.pipeline.scoring.match import NONE, Match
from faceshard.workers.annotate.pairs import Rows

Flags = NDArray[np.bool_]

_MOST_WANTED = ("val", "test", "train", "all")


@dataclass
class Result:
    """The figures and counts that `faceshard score` prints."""

    split: str
    metrics: dict[str, dict[str, float]] = field(default_factory=dict)  # each has a main figure, `score`
    labels: dict[str, int] = field(default_factory=dict)  # how many labels were scored, by task
    filled: int = 0  # labels whose prediction was filled in
    skipped: int = 0  # labels that `--skip-absent` or `--classes` left out
    unused: int = 0  # rows of the file that are for no label


@dataclass(frozen=True)
class Request:
    path: Path
    metrics: list[str]
    split: str | None
    classes: list[str]
    units: list[int]
    fill: bool
    skip_absent: bool

    def choose_split(self, match: Match, split_columns: dict[str, str]) -> tuple[Result, dict[str, Flags]]:
        """Take the split that was asked for, or else the first that the file has a prediction for.

        `split_columns` names the split column of each label column to be scored. Return an empty result,
        and each label column's rows whose label is known and in the chosen split.
        """

        def known(split: str) -> dict[str, Flags]:
            return {name: _known(match.wanted, name, by, split) for name, by in split_columns.items()}

        def labelled(split: str) -> Flags:
            return np.logical_or.reduce([*known(split).values()])

        if self.split and not labelled(self.split).any():
            others = " or ".join(split for split in _MOST_WANTED if labelled(split).any())
            raise UsageError(f"There is no label to score in {self.split}. Try --split {others}.")
        for split in [self.split] if self.split else _MOST_WANTED:
            if (match.rows[labelled(split)] != NONE).any():
                return Result(split, unused=match.unused), known(split)
        example = match.described(int(labelled(self.split or "all").argmax()))
        raise UsageError(
            f"No row of {self.path} is for a label of {self.split or 'this dataset'}, such as {example}."
        )

    def check_missing(
        self, match: Match, what: str, split: str, missing: Rows, unseen: Flags, lack: str
    ) -> None:
        """Refuse rows without a prediction, unless `--fill` is on and no model could have seen them."""
        if len(skipped := missing[~unseen[missing]]):
            missing, advice = skipped, "Is the file whole, and for this split? --split chooses another."
        elif self.fill or not len(missing):
            return
        else:
            advice = f"They have {lack}, but they count. Predict them too, or give --fill."
            if match.wanted["source"].take(missing).null_count:
                advice += " --skip-absent leaves out those whose file is not in the dataset."
        raise UsageError(
            f"{self.path} has no {what} for {len(missing):,} of the labels in {split}, such as "
            f"{match.described(missing[0])}. {advice}"
        )


def _known(labels: pa.Table, column: str, split_column: str, split: str) -> Flags:
    inside = split == "all" or pc.equal(labels[split_column], split).fill_null(False).to_numpy()
    return labels[column].is_valid().to_numpy() & inside
