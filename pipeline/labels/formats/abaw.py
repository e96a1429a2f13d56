"""The ABAW challenges' datasets: Aff-Wild, Aff-Wild2, s-Aff-Wild2 and C-EXPR-DB.

All four count frames from 1, and key a label like `video5/00012.jpg`. Where two people in one video are
labelled, each has a label name of their own: the video's name with `_left` or `_right` after it.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from faceshard.errors import UsageError
from faceshard.pipeline.labels.collect import Collector, FileRows
from faceshard.pipeline.labels.files import ANY_LIST, SPLITS, find, missing, split_of_file, split_of_folder
from faceshard.pipeline.labels.sources import SIDED, Matcher
from faceshard.pipeline.labels.values import (
    EXPRESSION_NAMES,
    UNIT_NAMES,
    Values,
    affect,
    laid_out,
    occurrence,
    unit_of,
    with_split,
)
from faceshard.pipeline.tabular import NUMBER, Sheet, matches, read_sheet, word
from faceshard.vocabulary import ABAW_ACTION_UNITS, ABAW_COMPOUND, ABAW_EXPRESSIONS
from faceshard.workers.decode.source import Source

PICTURE = r"[^,;|\t]*\.(jpe?g|png|bmp|tiff?|webp)"

_EXAMPLE = "VA_Estimation_Challenge/Train_Set/video1.txt"
_KNOWN = dict.fromkeys(("valence", "arousal", "expression", "label", *EXPRESSION_NAMES, *UNIT_NAMES)).keys()
_UNITS_OF_2020 = (1, 2, 4, 6, 12, 15, 20, 25)
_TASK_FOLDER = re.compile(r"(va|expr|au)(_set|_\w+_challenge)?")
_UNITS = tuple(f"au{unit}" for unit in ABAW_ACTION_UNITS)
_OPPOSITE = {"left": "right", "right": "left"}
# In these Aff-Wild2 videos the other person has the bare name. They are listed because the second person's
# file may be in a task or a split that the user did not give.
_SECOND_PEOPLE = {"10-60-1280x720_right", "video59_right", "video2_left"}


def read_aff_wild(path: Path, labels: Collector) -> None:
    """Read `<split>/<valence or arousal>/<video>.txt`, which has a value for each frame."""
    example = "train/valence/105.txt"
    files = find(path, r".*\.(txt|csv)", example)
    if not (videos := _by_name(file for file in files if word(file.parent.name) in ("valence", "arousal"))):
        raise missing(path, example)
    for own in videos.values():
        rows = []
        for file in own:
            names = [word(file.parent.name)]
            sheet = laid_out(read_sheet(file, names, first_cell=NUMBER, width=1), names)
            sheet.check_unbroken()
            rows.append(_line_per_frame(sheet, affect(sheet, [-5], names), file.parent.parent))
        labels.count_lines(_add(labels, own[0].stem, rows, ()), [len(each.ids) for each in rows])


def read_aff_wild2(path: Path, labels: Collector) -> None:
    """Read `<task>/<split>/<video>.txt`, which has a header and then a line for each frame."""
    files = find(path, ANY_LIST, _EXAMPLE, any_name=True)
    for folder in dict.fromkeys(file.parent for file in files):
        if _TASK_FOLDER.fullmatch(word(folder.parent.name)) and not split_of_folder(folder.name):
            raise UsageError(f"{folder} is not named after a split, such as Train_Set or Validation_Set.")
    # Files outside the split folders are lists of other kinds, such as the multi-task challenge's.
    people = _by_name([file for file in files if split_of_folder(file.parent.name)] or files)
    for own in people.values():
        rows = []
        firsts: dict[str, Path] = {}
        for file in own:
            task, sheet, values = _task_file(file, labels)
            if firsts.setdefault(task, file).parents[1] != file.parents[1]:
                raise UsageError(
                    f"{firsts[task]} and {file} label the same task of one video. Give one edition's folder."
                )
            rows.append(_line_per_frame(sheet, values, file.parent))
        labels.count_lines(_add(labels, own[0].stem, rows, people), [len(each.ids) for each in rows])


def read_s_aff_wild2(path: Path, labels: Collector) -> None:
    """Read a list for each split, which has a picture and its 15 labels on each line."""
    labels.expressions.update(enumerate(ABAW_EXPRESSIONS))
    pattern = rf"(.*[\W_])?({'|'.join(SPLITS)})([\W_].*)?\.(txt|csv)"
    files = find(path, pattern, "training_set_annotations.txt", any_name=True)
    # Aff-Wild2's files may lie beside the lists, and a video called `test_1` would fit the pattern.
    files = [file for file in files if not _TASK_FOLDER.fullmatch(word(file.parent.parent.name))] or files
    people = _listed([_multi_task_file(file) for file in files])
    names = {name.lower() for name in people}
    for name, rows in people.items():
        _add(labels, name, rows, names, of_pictures=True)


def read_c_expr_db(path: Path, labels: Collector) -> None:
    """Read the compound challenge's list of frames, which may have an expression's id on each line."""
    file, *more = find(path, ANY_LIST, "the list of frames", any_name=True)
    if more:
        raise UsageError(f"The list of frames may be {file} or {more[0]}. Give the file itself.")
    known = ("image_location", *ABAW_COMPOUND, "image", "expression")
    sheet = read_sheet(file, known, first_cell=PICTURE, wider=True)
    if sheet.names[1:] not in ((), ("expression",), ABAW_COMPOUND):
        sheet.fail(None, f"the header should be image_location, {', '.join(ABAW_COMPOUND)}.")
    sheet.check_width(2, least=1)
    sheet = sheet.named(["image", "expression"])
    labels.expressions.update(enumerate(ABAW_COMPOUND))
    ids = sheet.numbers("expression", 0, len(ABAW_COMPOUND) - 1, unknown=[-1], whole=True)
    people = _listed([(sheet, with_split({"expression_id": ids}, "test"))])
    names = {name.lower() for name in people}
    for name, rows in people.items():
        source = _add(labels, name, rows, names)
        numbers = np.unique(np.concatenate([each.ids for each in rows]))
        if numbers[0] == 0:
            raise UsageError(f"{file}: {name} has a frame 0, but this list counts frames from 1.")
        if len(numbers) == numbers[-1]:
            labels.count_lines(source, [len(numbers)])


def _by_name(files: Iterable[Path]) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for file in files:
        found.setdefault(file.stem.lower(), []).append(file)
    return found


def _line_per_frame(sheet: Sheet, values: Values, split_folder: Path) -> FileRows:
    values = with_split(values, split_of_folder(split_folder.name))
    return FileRows(sheet.path, sheet.lines, np.arange(1, len(sheet) + 1), values)


def _task_file(file: Path, labels: Collector) -> tuple[str, Sheet, Values]:
    """Read one Aff-Wild2 file. Its header, or else its folder, names the task: `va`, `expr` or `au`."""
    sheet = read_sheet(file, _KNOWN, first_cell=NUMBER, wider=True)
    if name := next((name for name in sheet.names if name in _KNOWN), None):
        task = "va" if name in ("valence", "arousal") else "au" if unit_of(name) else "expr"
    elif folders := [
        match for each in file.parents[:2] if (match := _TASK_FOLDER.fullmatch(word(each.name)))
    ]:
        task = folders[0][1]
    else:
        raise UsageError(f"{file}: neither its header nor its folder names a task, as in {_EXAMPLE}.")
    if not len(sheet):
        sheet.fail(None, "there is no label below the header.")
    sheet.check_unbroken()
    if task == "va":
        return task, sheet, affect(laid_out(sheet, ("valence", "arousal")), unknown=[-5])
    return task, sheet, _expressions(sheet, labels) if task == "expr" else _units(sheet)


def _expressions(sheet: Sheet, labels: Collector) -> Values:
    names = tuple(EXPRESSION_NAMES.get(name, name) for name in sheet.names)
    if len(names) <= 1:
        names = ABAW_EXPRESSIONS
    elif names not in (ABAW_EXPRESSIONS, ABAW_EXPRESSIONS[:-1]):  # the 2020 edition has no Other
        sheet.fail(None, f"the header should be {', '.join(ABAW_EXPRESSIONS)}.")
    labels.expressions.update(enumerate(names))
    sheet.check_width(1)
    ids = sheet.named(["expression"]).numbers("expression", 0, len(names) - 1, unknown=[-1], whole=True)
    return {"expression_id": ids}


def _units(sheet: Sheet) -> Values:
    units = [unit_of(name) for name in sheet.names]
    if None in units:
        sheet.fail(None, "the header should name only action units, such as AU1.")
    if not units:
        units = [*(_UNITS_OF_2020 if len(sheet.columns) == len(_UNITS_OF_2020) else ABAW_ACTION_UNITS)]
    sheet.check_width(len(units))
    sheet = sheet.named([f"au{unit}" for unit in units])
    return {name: occurrence(sheet, name, unknown=[-1]) for name in sheet.names}


def _multi_task_file(file: Path) -> tuple[Sheet, Values]:
    columns = ("image", "valence", "arousal", "expression", *_UNITS)
    sheet = read_sheet(file, (*columns, "aus"), first_cell=PICTURE, width=len(columns), wider=True)
    split = split_of_file(file)
    if len(sheet.columns) == 1 and ("valence" in sheet.names or split == "test"):  # a list to be filled in
        blank = dict.fromkeys(("valence", "arousal", "expression_id", *_UNITS), np.full(len(sheet), np.nan))
        return sheet.named(["image"]), with_split(blank, split or "test")
    sheet = laid_out(sheet, columns)
    values = affect(sheet, unknown=[-5])
    values["expression_id"] = sheet.numbers("expression", 0, 7, unknown=[-1], whole=True)
    values |= {unit: occurrence(sheet, unit, unknown=[-1]) for unit in _UNITS}
    return sheet, with_split(values, split)


def _listed(files: Sequence[tuple[Sheet, Values]]) -> dict[str, list[FileRows]]:
    """Group the rows of lists, which each start like `video/00001.jpg`, by their label name."""
    people: dict[str, list[FileRows]] = {}
    spellings: dict[str, str] = {}
    pattern = r"(?:.*[/\\])?(?P<name>[^/\\]+)[/\\](?P<number>\d{1,15})\.\w+"
    for sheet, values in files:
        sheet.refuse(~matches(sheet.text("image"), pattern), "image", "but it should be like 901/00004.jpg.")
        keys = pc.extract_regex(sheet.text("image"), f"^{pattern}$").combine_chunks()
        names = keys.field("name").dictionary_encode()
        indices, numbers = names.indices.to_numpy(), keys.field("number").cast(pa.int64()).to_numpy()
        groups = np.split(np.argsort(indices, kind="stable"), np.cumsum(np.bincount(indices))[:-1])
        for name, at in zip(names.dictionary.to_pylist(), groups, strict=False):
            rows = FileRows(sheet.path, sheet.lines[at], numbers[at], {n: v[at] for n, v in values.items()})
            people.setdefault(spellings.setdefault(name.lower(), name), []).append(rows)
    return people


def _add(
    labels: Collector, name: str, rows: list[FileRows], names: Collection[str], *, of_pictures: bool = False
) -> Source | None:
    """Add the labels of one label name, and return their source.

    `names` holds every label name, in lower case. With `of_pictures`, the rows name picture files, so
    their numbers already are those of a folder of pictures.
    """
    source, person = _whose(labels.matcher, name, names, crops=of_pictures or labels.ready_made)
    if not source:
        labels.matcher.refuse_loose_pictures(name)
    keys, frames, values = labels.by_frame(name, rows, digits=5, extension=".jpg")
    if not of_pictures or (source and source.kind == "video"):
        frames = labels.frames_in(source, frames)
    # `video45_1` and `video45_2` are parts of one recording, and so have one subject.
    subject = re.sub(r"(?<=.)(_\d{1,2})?(_left|_right)?$", "", name, count=1, flags=re.IGNORECASE)
    labels.add(keys, values, source=source and source.name, frame=frames, person=person, subject=subject)
    return source


def _whose(
    matcher: Matcher, name: str, names: Collection[str], *, crops: bool
) -> tuple[Source | None, str | None]:
    """Return the source of a label name, and the side that its person is on if the source shows two.

    With `crops`, a folder of pictures shows one person only. Otherwise it may hold a video's whole frames.
    """
    source = matcher.video(name)
    if sided := SIDED.fullmatch(name):
        if source:
            return source, None
        source = matcher.video(sided[1])
        return None if source and source.members and crops else source, sided[2].lower()
    # A bare name beside a `_right` name is the left person, and the other way round.
    others = {side: f"{name.lower()}_{side}" for side in _OPPOSITE}
    sides = [side for side, other in others.items() if other in names]
    sides = sides or [side for side, other in others.items() if other in _SECOND_PEOPLE]
    if len(sides) != 1 or (source and source.members and crops) or matcher.video(f"{name}_{sides[0]}"):
        return source, None
    return source, _OPPOSITE[sides[0]]
