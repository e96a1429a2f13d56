"""RAF-DB, basic or compound: `EmoLabel/list_patition_label.txt`, with boxes and points beside it."""

import re
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from faceshard.errors import UsageError
from faceshard.pipeline.labels.collect import Collector, FileRows
from faceshard.pipeline.labels.files import find, small_file
from faceshard.pipeline.labels.paths import parts_of
from faceshard.pipeline.labels.values import SPLIT_ORDER, laid_out
from faceshard.pipeline.tabular import Sheet, encoding_of, matches, read_sheet, word

_NAMES = {
    "basic": "surprise fear disgust happiness sadness anger neutral",
    "compound": "happily_surprised happily_disgusted sadly_fearful sadly_angry sadly_surprised "
    "sadly_disgusted fearfully_angry fearfully_surprised angrily_surprised angrily_disgusted "
    "disgustedly_surprised",
}
_STEMS = {"basic": r"(train_\d{5}|test_\d{4})\D*", "compound": r"(train_\d{4}|test_\d{3})\D*"}
_PICTURE = r"((?:train|test)_\d+)(?:_aligned)?\.[a-z]{3,4}"


def read(path: Path, labels: Collector) -> None:
    labels.matcher.refuse_sequences()
    file, *more = find(path, r"list_par?tition_label\.txt", "EmoLabel/list_patition_label.txt", any_name=True)
    if more:
        raise UsageError(f"{file} and {more[0]} use the same ids for other classes. Give one of them.")
    sheet = laid_out(read_sheet(file, ("image", "label"), first_cell=_PICTURE, width=2), ("image", "label"))
    sheet.refuse(~matches(sheet.text("image"), _PICTURE), "image", "but it should be like train_00001.jpg.")
    subset = _subset(sheet)
    labels.expressions.update(enumerate(_NAMES[subset].split(), 1))
    stems = pc.replace_substring_regex(pc.ascii_lower(sheet.text("image")), _PICTURE, r"\1.jpg")
    values = {
        "expression_id": sheet.numbers("label", 1, len(labels.expressions), whole=True, required=True),
        "split_expression": matches(stems, "test.*") * float(SPLIT_ORDER.index("test")),
    }
    keys, _, merged = labels.by_key([FileRows(file, sheet.lines, stems, dict(values))])
    other = "basic" if subset == "compound" else "compound"
    sources, boxes, points = [], np.full((len(keys), 4), np.nan), np.full((len(keys), 10), np.nan)
    annotation = file.parent.parent / "Annotation"
    for row, key in enumerate(keys.to_pylist()):
        stem = key.removesuffix(".jpg")
        found = labels.matcher.all(stem) + labels.matcher.all(f"{stem}_aligned")
        found = [each for each in found if other not in parts_of(each.location)[-4:-1]]
        source = labels.matcher.only(stem, found)
        sources.append(source and source.name)
        # Boxes and points are in the original photo, not in its aligned crop.
        if source and not any("aligned" in part for part in parts_of(source.location)[-2:]):
            boxes[row] = _numbers(annotation / "boundingbox" / f"{stem}_boundingbox.txt", 4)
            points[row] = _numbers(annotation / "manual" / f"{stem}_manu_attri.txt", 10)
    labels.add(keys, merged, source=sources, frame=0, box=boxes, landmarks=points)


def _subset(sheet: Sheet) -> str:
    """Tell `basic` from `compound` by the file's path, or else by the digits in its pictures' names."""
    for place in (sheet.path, *sheet.path.parents[:2]):
        if len(named := _NAMES.keys() & word(place.name).split("_")) == 1:
            return named.pop()
    for subset, pattern in _STEMS.items():
        if matches(sheet.text("image"), pattern).all():
            return subset
    raise UsageError(f"{sheet.path} may list basic or compound classes. Put it in a folder of that name.")


def _numbers(file: Path, count: int) -> list[float]:
    """Read the coordinates at the start of a photo's own file. They are NaN if it has no such file."""
    if not file.exists():
        return [np.nan] * count
    data = small_file(file)
    text = data.decode(encoding_of(data), errors="replace")
    numbers: list[float] = []
    for line, content in enumerate(text.splitlines(), 1):
        cells = re.findall(r"[^\s;,]+" if "." in content else r"[^\s;]+", content)
        try:
            numbers += [float(cell.replace(",", ".")) for cell in cells]
        except ValueError:
            raise UsageError(f"{file}, line {line}: {content[:80]!r} should hold only numbers.") from None
        if len(numbers) == count and np.isfinite(numbers).all():
            return numbers
    raise UsageError(f"{file} should start with {count} coordinates.")
