"""Writes the manual's two reference pages. Run `make docs` after changing a schema."""

import json
import sys
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

import pyarrow as pa

from faceshard.schemas import labels, tables
from faceshard.schemas.load import built_in_recipes
from faceshard.schemas.recipe import Setting, settings
from faceshard.schemas.sections.base import EVERYTHING
from faceshard.schemas.tables import Column

_NOTE = "<!-- Written by `make docs` from schemas/. Edit it there. -->\n"
_WORK = {"photo": "photos", "video": "videos", "sequence": "sequences", "crop": "crops", "split": "splits"}
_TABLES = (
    ("`sources`", "One row for each input file.", tables.SOURCES),
    (
        "`frames`",
        "One row for each decoded frame, with a face or without, when `faces.enabled`.",
        tables.FRAMES,
    ),
    ("`faces`", "One row for each face in a frame, when `faces.enabled`.", tables.FACES),
    ("`clips`", "One row for each [clip](clips.md), when `clips.mode` is set.", tables.CLIPS),
    ("`audio`", "One row for each piece of a source's sound, when `audio.mode` is `source`.", tables.AUDIO),
    ("`labels`", "One row for each [label](joining.md), and the label columns below.", labels.LABELS),
    (
        "Label columns",
        "With labels, `labels` and `faces` have these. In `faces` they are null but for the labelled person. "
        "`clips` has all but `key`, and its values are lists with an item for each frame. Unknown is null. "
        "There is an `auN` for the 18 usual action units and for any other that the dataset codes.",
        (
            *labels.IDENTITY,
            *(c._replace(name=c.name.replace("0", "N")) for c in labels.value_columns([0], [0])),
        ),
    ),
    ("What the join found", "With labels, `sources` has these.", labels.FINDINGS),
    ("Tags", "With [tags](tags.md), `sources` and `clips` have these.", labels.TAGS),
    ("Folds", "With `splits.folds`, each table that has `split` has this.", (labels.FOLD,)),
)


def pages() -> dict[str, str]:
    return {"settings.md": "\n".join([*_settings(), ""]), "tables.md": "\n".join([*_tables(), ""])}


def _settings() -> Iterator[str]:
    yield f"{_NOTE}\n# Settings\n"
    yield "Every key of a [recipe](recipes.md). The last column is the work that a change redoes."
    yield "Where it is empty, at most the labels, tags and duplicates are decided again."
    for section, keys in groupby(settings(), lambda each: each.key.rpartition(".")[0]):
        yield f"\n## {f'`{section}`' if section else 'Input and output'}\n"
        yield from _table(("Key", "Default", "Meaning", "Redoes"), map(_setting_row, keys))
    yield "\n## Built-in recipes"
    for name, path in built_in_recipes().items():
        yield f"\n`{name}`:\n\n```yaml\n{path.read_text()}```"


def _setting_row(setting: Setting) -> tuple[str, ...]:
    default = setting.default if isinstance(setting.default, str) else json.dumps(setting.default)
    redoes = (
        "everything"
        if set(EVERYTHING) <= set(setting.redoes)
        else ", ".join(map(_WORK.__getitem__, setting.redoes))
    )
    return f"`{setting.key}`", "" if default in ("null", "[]") else f"`{default}`", setting.meaning, redoes


def _tables() -> Iterator[str]:
    yield f"{_NOTE}\n# Tables\n"
    yield "The columns of [a dataset](dataset.md). Sizes and coordinates are those of the upright picture."
    for title, text, columns in _TABLES:
        yield f"\n## {title}\n\n{text}\n"
        yield from _table(("Column", "Type", "Meaning"), map(_column_row, columns))


def _column_row(column: Column) -> tuple[str, ...]:
    return f"`{column.name}`", _type_name(column.type), column.meaning


def _type_name(kind: pa.DataType) -> str:
    if pa.types.is_fixed_size_list(kind):
        return f"{kind.list_size} of {_type_name(kind.value_type)}"
    if pa.types.is_list(kind):
        return f"list of {_type_name(kind.value_type)}"
    if pa.types.is_floating(kind):
        return f"float{kind.bit_width}"
    return "bytes and path" if kind == tables.FILE else str(kind)


def _table(heads: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> Iterator[str]:
    yield f"| {' | '.join(heads)} |\n{'|---' * len(heads)}|"
    yield from (f"| {' | '.join(row)} |" for row in rows)


if __name__ == "__main__":
    for page, text in pages().items():
        Path(sys.argv[1], page).write_text(text)
