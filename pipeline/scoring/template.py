"""Reading a template, which is the organisers' list of the pictures that a submission must have."""

from pathlib import Path

import pyarrow.compute as pc

from faceshard.pipeline.labels.formats.abaw import PICTURE
from faceshard.pipeline.labels.values import UNIT_NAMES
from faceshard.pipeline.tabular.sheet import matches
from faceshard.pipeline.tabular.text import read_sheet
from faceshard.vocabulary import ABAW_ACTION_UNITS, ABAW_COMPOUND, ABAW_EXPRESSIONS

AFFECT = ("valence", "arousal")
UNITS = tuple(f"au{unit}" for unit in ABAW_ACTION_UNITS)
MULTI_TASK = (*AFFECT, "expression", *UNITS)
MULTI_TASK_HEADER = (*AFFECT, "expression", "aus")
HEADER_WORDS = ("image", "image_location", *MULTI_TASK, "aus", *ABAW_EXPRESSIONS, *ABAW_COMPOUND)

# A key is copied into a file that has no quoting, and that a spreadsheet may open.
_KEY = r'(?:[^,"\n=+@][^,"\n]*[/\\])?(?P<folder>[^,"\n/\\=+@][^,"\n/\\]*)[/\\](?P<number>\d{1,15})\.\w+'


class Template:
    """A template file, read and checked. Its header tells which challenge it is for."""

    def __init__(self, path: Path) -> None:
        self.sheet = sheet = read_sheet(path, HEADER_WORDS, first_cell=PICTURE, wider=True)
        if not len(sheet):
            sheet.fail(None, "it lists no picture.")
        sheet.refuse(~matches(sheet.text(0), _KEY), 0, "but a template's rows start like 07/00011.jpg.")
        self.columns = names = sheet.names[1:]  # what each row holds after its key; empty without a header
        self.classes: tuple[str, ...] = ()  # the header's expressions, in the order of their ids
        if sorted(names) in (sorted(ABAW_COMPOUND), sorted(ABAW_EXPRESSIONS)):
            self.columns, self.classes = ("expression",), names
        elif names == MULTI_TASK_HEADER:
            self.columns = MULTI_TASK
        elif strange := set(names) - {*MULTI_TASK, *UNIT_NAMES}:
            sheet.fail(None, f"no ABAW challenge has a header like this, with {min(strange)!r}.")
        keys = pc.extract_regex(sheet.text(0), f"^{_KEY}$").combine_chunks()
        self.folders, self.numbers = keys.field("folder"), keys.field("number").cast("int64").to_numpy()
