"""The organisers' list of the pictures that a submission must have."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from faceshard.pipeline.labels.formats.abaw import PICTURE
from faceshard.pipeline.labels.values import UNIT_NAMES
from faceshard.pipeline.tabular.sheet import Sheet, matches
from faceshard.pipeline.tabular.text import read_sheet
from faceshard.vocabulary import ABAW_ACTION_UNITS, ABAW_COMPOUND, ABAW_EXPRESSIONS

AFFECT = ("valence", "arousal")
UNITS = tuple(f"au{unit}" for unit in ABAW_ACTION_UNITS)
MULTI_TASK = (*AFFECT, "expression", *UNITS)
HEADER_WORDS = ("image", "image_location", *MULTI_TASK, "aus", *ABAW_EXPRESSIONS, *ABAW_COMPOUND)

# A key is copied into a file that has no quoting, and that a spreadsheet may open.
_KEY = r'(?:[^,"\n=+@][^,"\n]*[/\\])?(?P<folder>[^,"\n/\\=+@][^,"\n/\\]*)[/\\](?P<number>\d{1,15})\.\w+'


@dataclass(frozen=True)
class Template:
    """Attributes:
    columns: what each row holds after its key. Empty if the header does not say.
    classes: the expressions, in the order of their ids.
    """

    sheet: Sheet
    columns: tuple[str, ...]
    classes: tuple[str, ...]
    folders: pa.Array
    numbers: NDArray[np.int64]


def read_template(path: Path) -> Template:
    sheet = read_sheet(path, HEADER_WORDS, first_cell=PICTURE, wider=True)
    if not len(sheet):
        sheet.fail(None, "it lists no picture.")
    sheet.refuse(~matches(sheet.text(0), _KEY), 0, "but a template's rows start like 07/00011.jpg.")
    names = sheet.names[1:]
    classes = names if sorted(names) in (sorted(ABAW_COMPOUND), sorted(ABAW_EXPRESSIONS)) else ()
    if classes:
        names = ("expression",)
    elif names == (*MULTI_TASK[:3], "aus"):
        names = MULTI_TASK
    elif strange := set(names) - {*MULTI_TASK, *UNIT_NAMES}:
        sheet.fail(None, f"no ABAW challenge has a header like this, with {min(strange)!r}.")
    keys = pc.extract_regex(sheet.text(0), f"^{_KEY}$").combine_chunks()
    return Template(
        sheet, names, classes, keys.field("folder"), keys.field("number").cast("int64").to_numpy()
    )
