"""The compound challenge's list of C-EXPR-DB frames, empty or with an id on each line."""

from pathlib import Path

import numpy as np

from faceshard.errors import UsageError
from faceshard.pipeline.labels.collect import Labels
from faceshard.pipeline.labels.files import find
from faceshard.pipeline.labels.places import PICTURE, add_track, listed_tracks
from faceshard.pipeline.labels.values import with_split
from faceshard.pipeline.tabular.text import read_sheet
from faceshard.vocabulary import ABAW_COMPOUND


def read(path: Path, labels: Labels) -> None:
    file, *more = find(path, r"(?!readme|licen[cs]e).*\.(txt|csv)", "the list of frames", any_name=True)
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
    tracks = listed_tracks([(sheet, with_split({"expression_id": ids}, "test"))])
    others = {name.lower() for name in tracks}
    for name, parts in tracks.items():
        source = add_track(labels, name, parts, others)
        numbers = np.unique(np.concatenate([part.ids for part in parts]))
        if numbers[0] == 0:
            raise UsageError(f"{file}: {name} has a frame 0, but this list counts frames from 1.")
        if len(numbers) == numbers[-1]:
            labels.count_lines(source, [len(numbers)])
