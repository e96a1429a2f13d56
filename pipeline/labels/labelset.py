"""What every reader of label files gives."""

from dataclasses import dataclass, field

import pyarrow as pa

PLACE = pa.schema(
    [
        ("key", pa.string()),  # the dataset's own
        ("source", pa.string()),  # the name of the source, or null if there is none
        ("frame", pa.int64()),  # in the source's own numbering; null for a whole source or a time span
        ("start_time", pa.float64()),  # of a span, which holds the frames with start <= time < end
        ("end_time", pa.float64()),
        ("person", pa.string()),  # "left", "right", or null for the main subject
        ("subject", pa.string()),
        ("split_va", pa.string()),  # "train", "val", "test" or null
        ("split_expression", pa.string()),
        ("split_au", pa.string()),
        ("box", pa.list_(pa.float32())),  # x1, y1, x2, y2 in a photo
        ("landmarks", pa.list_(pa.float32())),  # five points, as in `faces`
    ]
)


@dataclass
class LabelSet:
    """Attributes:
    rows: `PLACE`, then `label_values(action_units, intensities)`. No key is there twice
        for one source.
    action_units: those that the dataset codes, rising.
    intensities: those of them that have an intensity.
    expressions: the dataset's own ids, and their names.
    lines: for sources whose files have a line for every frame, the fewest and the most lines in one.
    notes: for the user, such as on repeats that disagree. One sentence each.
    """

    rows: pa.Table
    action_units: tuple[int, ...] = ()
    intensities: tuple[int, ...] = ()
    expressions: dict[int, str] = field(default_factory=dict)
    lines: dict[str, tuple[int, int]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
