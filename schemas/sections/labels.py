"""How label files are read."""

from typing import Annotated, Literal

from schemas.sections.base import Section, Word, setting

Format = Literal[
    "table",
    "tags",
    "s_aff_wild2",
    "aff_wild2",
    "c_expr_db",
    "aff_wild",
    "affectnet",
    "afew",
    "raf_db",
    "emotionet",
    "disfa",
    "bp4d",
    "bp4d_plus",
]


class LabelRecipe(Section):
    path: str | None = setting(None, "Used when the command has no `--labels`. Not stored", path=True)
    format: Annotated[Format, Word] = setting("table", "[The format](labels.md) of the label files")
