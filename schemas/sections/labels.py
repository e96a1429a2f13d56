"""How label files are read."""

from typing import Annotated, Literal

from faceshard.schemas.sections.base import Int, Section, Word, setting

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
    frame_offset: Int = setting(
        0, "Moves each frame's label this many [frames later](labels.md#frame-numbers)", ge=-1000, le=1000
    )
    first_frame: Int | None = setting(
        None, "0 or 1: where [your own numbering](labels.md#frame-numbers) starts", ge=0, le=1
    )
    active_from: Int = setting(2, "The intensity from which an action unit counts as active", ge=1, le=5)
    expressions: tuple[str, ...] = setting(
        (), "For a [table](labels.md#your-own-table): its expressions' names, in the order of their ids"
    )
