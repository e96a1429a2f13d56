"""AFEW: `<split>/<expression>/<clip>.avi`, where the folder is the label, or a list of such paths."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from faceshard.errors import UsageError
from faceshard.pipeline.labels.collect import Collector
from faceshard.pipeline.labels.files import missing, split_of_file, split_of_folder, walk
from faceshard.pipeline.labels.paths import parts_of, stem_of
from faceshard.pipeline.labels.values import EXPRESSION_NAMES, SPLIT_ORDER
from faceshard.pipeline.sources.listing import kind_of
from faceshard.pipeline.tabular import read_sheet, word
from faceshard.vocabulary import ABAW_EXPRESSIONS

_NAMES = ABAW_EXPRESSIONS[:7]
_IDS = {spelling: _NAMES.index(name) for spelling, name in EXPRESSION_NAMES.items() if name in _NAMES}

Clip = tuple[str | None, str, str]  # a clip's split, folder and name


def read(path: Path, labels: Collector) -> None:
    labels.expressions.update(enumerate(_NAMES))
    clips = sorted(set(_listed(path) if path.is_file() else _walked(path)), key=str)
    if not any(word(folder) in _IDS for _, folder, _ in clips):
        raise missing(path, "Train/Happy/000112340.avi")
    keys, sources = [], []
    for split, folder, name in clips:
        keys.append(
            f"{split.title()}/{folder}/{name}" if split and word(folder) in _IDS else f"{folder}/{name}"
        )
        # Two splits may each have a clip of this name, so a source in another split's folder is not it.
        found = [
            source
            for source in labels.matcher.all(f"{folder}/{name}")
            if source.kind != "photo"
            and (not split or split_of_folder(["", *parts_of(source.location)][-3]) in (split, None))
        ]
        if not (source := labels.matcher.only(keys[-1], found)):
            labels.matcher.refuse_loose_pictures(f"{folder}/{name}")
        sources.append(source and source.name)
    ids = np.array([_IDS.get(word(folder), np.nan) for _, folder, _ in clips], float)
    splits = np.array([SPLIT_ORDER.index(split) if split else np.nan for split, _, _ in clips], float)
    labels.add(keys, {"expression_id": ids, "split_expression": splits}, source=sources)


def _walked(path: Path) -> Iterator[Clip]:
    for folder, names in walk(path):
        clips = [(folder, stem_of(name)) for name in names if kind_of(name) == "video"]
        if any(kind_of(name) == "photo" for name in names):  # this folder holds the frames of one clip
            clips.append((folder.parent, folder.name))
        for above, name in clips:
            if word(above.name) in _IDS:
                yield split_of_folder(above.parent.name), above.name, name
            elif split_of_folder(above.name) == "test":
                yield "test", above.name, name
            elif above == folder and split_of_folder(above.parent.name) in ("train", "val"):
                raise UsageError(f"{folder} is not named after an expression: {', '.join(_IDS)}.")


def _listed(path: Path) -> Iterator[Clip]:
    sheet = read_sheet(path, first_cell=r"[^,;|\s]*[/\\][^,;|\s]+")
    sheet.check_width(2, least=1)
    stated = sheet.choices(1, _IDS).to_pylist()
    for row, cell in enumerate(sheet.text(0, required=True).to_pylist()):
        *_, above, folder, name = f"//{cell}".replace("\\", "/").split("/")
        if word(folder) not in _IDS or stated[row] not in (None, _IDS[word(folder)]):
            sheet.fail(row, f"{cell!r} is not in the folder of its expression, as Happy/000112340 would be.")
        yield split_of_folder(above) or split_of_file(path), folder, stem_of(name)
