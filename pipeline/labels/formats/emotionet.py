"""EmotioNet: lists with a photo's web address, and its 60 action units or 16 expressions, on each line."""

from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from faceshard.pipeline.labels.collect import Collector, FileRows
from faceshard.pipeline.labels.files import find
from faceshard.pipeline.labels.values import EXPRESSION_NAMES, UNIT_NAMES, Values, occurrence, unit_of
from faceshard.pipeline.tabular import matches, read_sheet
from faceshard.vocabulary import EXPRESSIONS

_KNOWN = dict.fromkeys(("url", "url_orig", *EXPRESSION_NAMES, *UNIT_NAMES)).keys()
_ADDRESS = r"'?\s*(https?://[^\s,;]*|[^\s,;]*N_\d+_\d+\.\w+)\s*'?"
_UNITS = 60


def read(path: Path, labels: Collector) -> None:
    labels.matcher.refuse_sequences()
    paths = find(path, r"(?!readme|licen[cs]e).*\.(txt|csv|tsv)", "dataFile_1001.txt", any_name=True)
    keys, _, values = labels.by_key([_file(each, labels) for each in paths])
    labels.add(keys, values, source=labels.matcher.names(keys.to_pylist()), frame=0)
    if not labels.expressions and (book := next(paths[0].parent.glob("*.xlsx"), None)):
        labels.notes.append(f"{book} was not read. To have its expressions, save it as CSV beside the lists.")


def _file(path: Path, labels: Collector) -> FileRows:
    sheet = read_sheet(path, _KNOWN, first_cell=_ADDRESS, width=_UNITS + 2)
    if not sheet.names:
        sheet = sheet.named(["url", "url_orig", *(f"au{unit + 1}" for unit in range(_UNITS))])
    sheet.check_width(len(sheet.names))
    column = sheet.find("url") or 0
    addresses = pc.utf8_trim(sheet.text(column), "' ")
    sheet.refuse(~matches(addresses, r"(.*/)?[^/]+\.\w+"), column, "but it should be a picture's address.")
    if not any(name in UNIT_NAMES or name in EXPRESSION_NAMES for name in sheet.names):
        sheet.fail(None, "the header names neither action units nor expressions.")
    values: Values = {}
    for name in sheet.names:
        if unit := unit_of(name):
            found = occurrence(sheet, name, unknown=[999])
            if not np.isnan(found).all():
                values[f"au{unit}"] = found
    if classes := [name for name in sheet.names if name in EXPRESSION_NAMES]:
        active = np.column_stack([occurrence(sheet, name, unknown=[999]) == 1 for name in classes])
        ids = [EXPRESSIONS.index(EXPRESSION_NAMES[name]) for name in classes]
        labels.expressions.update({each: EXPRESSIONS[each] for each in ids})
        values["expression_id"] = np.where(active.sum(axis=1) == 1, active @ ids, np.nan)
        if len(several := sheet.lines[active.sum(axis=1) > 1]):
            labels.notes.append(
                f"Rows of {path} that have several expressions, and so get none: {len(several):,}, "
                f"such as line {several[0]}."
            )
    return FileRows(path, sheet.lines, pc.replace_substring_regex(addresses, "^.*/", ""), values)
