"""Writing ABAW's label files: the multi-task lists, and a file for each person and task."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from faceshard.schemas.tables import TASK_SPLITS
from faceshard.store.columns import spans, with_columns
from faceshard.vocabulary import ABAW_ACTION_UNITS, ABAW_EXPRESSIONS

HEADER = "image,valence,arousal,expression,aus"
MAX_LINES = 2_000_000  # 18 hours; beyond that the numbers are dates or times, not frames
_SETS = {"train": "Train_Set", "val": "Validation_Set", "test": "Test_Set", "unsplit": "Unsplit_Set"}
_LISTS = {"train": "training_set", "val": "validation_set", "test": "test_set", "unsplit": "unsplit"}


class _Task(NamedTuple):
    folder: str
    header: str
    split: str
    columns: Sequence[str]
    unknown: int

    @property
    def blank(self) -> str:
        return ",".join([str(self.unknown)] * len(self.columns))

    def cells(self, rows: pa.Table) -> pa.ChunkedArray:
        texts = [rows[name].cast(pa.string()).fill_null(str(self.unknown)) for name in self.columns]
        return pc.binary_join_element_wise(*texts, ",")


def _tasks(action_units: Sequence[int]) -> list[_Task]:
    units = [f"au{unit}" for unit in action_units]
    classes = ",".join(ABAW_EXPRESSIONS).title()
    return [
        _Task("VA_Estimation_Challenge", "valence,arousal", "split_va", ["valence", "arousal"], -5),
        _Task("EXPR_Classification_Challenge", classes, "split_expression", ["expression"], -1),
        _Task("AU_Detection_Challenge", ",".join(units).upper(), "split_au", units, -1),
    ]


class Annotations:
    """Writes the label files of an export, a part of the dataset at a time."""

    def __init__(self, out: Path, own_units: Sequence[int], has_splits: bool) -> None:
        """`own_units` are the action units of the per-person files. Aff-Wild2's first edition has only 8."""
        self._out, self._default = out, "unsplit" if has_splits else "train"
        self._listed, self._own = _tasks(ABAW_ACTION_UNITS), _tasks(own_units)
        values = dict.fromkeys(name for task in self._listed + self._own for name in task.columns)
        self.columns = ["source", "key", "split", *TASK_SPLITS, *values]  # the columns that `add` needs
        self.counts = Counter[str]()  # the number of rows in each split's list
        self.losses = Counter[str]()  # what ABAW's layout has no place for, and how often
        for split in ("train", "val"):
            self._append(split, [])

    def add(self, faces: pa.Table, faceless: pa.Table, videos: Sequence[str]) -> None:
        """Write a part's labels. Both tables have `columns`, `folder` and `number`."""
        named = faces["expression"].null_count
        faces, faceless = self._coded(faces), self._coded(faceless)
        self.losses["expressions that ABAW has no id for are -1"] += faces["expression"].null_count - named
        self._list(faces.filter(pc.field("key").is_valid()))
        rows = pa.concat_tables([faceless.select(faces.column_names), faces])
        rows = rows.append_column("pictured", pa.array(np.arange(len(rows)) >= len(faceless)))
        rows = rows.filter(pc.is_in(rows["source"], pa.array(videos, pa.string())))  # photos are only listed
        rows = rows.sort_by("folder")
        for folder, span in spans(rows, "folder"):
            theirs = rows[span]
            if theirs["key"].null_count < len(theirs) and pc.any(theirs["pictured"]).as_py():
                self._write_lines(folder, theirs)

    def _coded(self, rows: pa.Table) -> pa.Table:
        changed = {name: rows[name].fill_null(self._default) for name in ("split", *TASK_SPLITS)}
        changed["expression"] = pc.index_in(rows["expression"], pa.array(ABAW_EXPRESSIONS))
        return with_columns(rows, changed)

    def _list(self, faces: pa.Table) -> None:
        """Put each picture in one list only, so that no model is validated on a picture that it has seen."""
        cells = [pictures(faces)]
        for task in self._listed:
            own = task.cells(faces)
            cells.append(pc.if_else(pc.equal(faces[task.split], faces["split"]), own, task.blank))
            lost = pc.sum(pc.not_equal(own, cells[-1]), min_count=0).as_py()
            self.losses["labels are not in the lists, since another task holds their picture out"] += lost
        lines = pc.binary_join_element_wise(*cells, ",")
        for split in faces["split"].unique().to_pylist():
            self._append(split, lines.filter(pc.equal(faces["split"], split)).to_pylist())

    def _append(self, split: str, lines: list[str]) -> None:
        header = [HEADER] * (split not in self.counts)
        self.counts[split] += len(lines)
        for name, above in ((f"{_LISTS[split]}_annotations.txt", header), (f"{split}.csv", [])):
            if above or lines:  # CSV readers refuse an empty file
                with (self._out / name).open("a", encoding="utf-8") as file:
                    file.writelines(f"{line}\n" for line in above + lines)

    def _write_lines(self, folder: str, rows: pa.Table) -> None:
        numbers, pictured = rows["number"].to_numpy(), rows["pictured"].to_numpy()
        if numbers.max() > MAX_LINES:
            self.losses[f"folders have numbers above {MAX_LINES:,}, and so no per-person files"] += 1
            return
        # A label that found no face must not land on the picture of someone else in its frame.
        usable = (numbers > 0) & (pictured | ~np.isin(numbers, numbers[pictured]))
        for task in self._own:
            cells, splits = task.cells(rows).to_numpy(), rows[task.split].to_numpy()
            known = usable & (cells != task.blank)
            for split in set(splits[known]):
                lines = np.full(numbers.max() + 1, task.blank, object)
                lines[0], here = task.header, known & (splits == split)
                lines[numbers[here]] = cells[here]
                path = self._out / "annotations" / task.folder / _SETS[split] / f"{folder}.txt"
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text("\n".join(lines) + "\n")


def pictures(placed: pa.Table | dict[str, pa.Array]) -> pa.ChunkedArray:
    """Join the columns `folder` and `number` into names such as `video5_left/00012.jpg`."""
    digits = pc.utf8_lpad(placed["number"].cast(pa.string()), 5, "0")
    return pc.binary_join_element_wise(placed["folder"], "/", digits, ".jpg", "")
