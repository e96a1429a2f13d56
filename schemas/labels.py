"""The columns that labels add to the tables."""

from collections.abc import Iterable

import pyarrow as pa

from faceshard.schemas.tables import Column
from faceshard.vocabulary import TAG_TASKS

TASK_SPLITS = ("split_va", "split_expression", "split_au")

FOLD = Column("fold", pa.int32(), "From 0, when `splits.folds` is set")

IDENTITY = (
    Column("key", pa.string(), "The dataset's own name for the label, such as `video5_left/00012.jpg`"),
    Column("person", pa.string(), "`left` or `right` where two people are labelled. Else null"),
    Column("subject", pa.string(), "Who it is, where the dataset says"),
    Column("split_va", pa.string(), "The split for valence and arousal"),
    Column("split_expression", pa.string(), "The split for expressions"),
    Column("split_au", pa.string(), "The split for action units"),
)

AFFECT = (
    Column("valence", pa.float64(), "From -1 to 1"),
    Column("arousal", pa.float64(), "From -1 to 1"),
    Column("expression", pa.string(), "A name, such as `happiness` or `sadly_angry`"),
    Column("expression_id", pa.int16(), "The dataset's own id"),
)

LABELS = (
    Column("source", pa.string(), "Null if no source was found for it"),
    Column("frame", pa.int64(), "Null for a label on a whole video"),
    Column("track", pa.int32(), "Of the face that it went to"),
    Column("face_found", pa.bool_(), "Whether it went to a face"),
    Column("joined", pa.bool_(), "False without a source or frame, and where the counts do not match"),
    Column("split", pa.string(), "Where the tasks' splits differ, the most held-out one"),
)

FINDINGS = (
    Column("labels", pa.int64(), "How many frames its label files speak of"),
    Column("label_status", pa.string(), "`joined`, `surplus`, `short`, `mismatch` or `unlabelled`"),
    Column("doubt", pa.string(), "Why the choice of person may be wrong. Else null"),
)

TAGS = tuple(
    Column(task, pa.list_(pa.string()), "Null where this task was not labelled") for task in TAG_TASKS
)


def value_columns(action_units: Iterable[int], intensities: Iterable[int]) -> tuple[Column, ...]:
    return (
        *AFFECT,
        *(Column(f"au{unit}", pa.int8(), "0 or 1") for unit in action_units),
        *(Column(f"au{unit}_intensity", pa.int8(), "0 to 5") for unit in intensities),
    )
