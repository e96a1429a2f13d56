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
    path: str | None = setting(
        None, "The labels, if the command has no `--labels`. The dataset does not store this", path=True
    )
    format: Annotated[Format, Word] = setting("table", "[The format](labels.md) of the label files")
    frame_offset: Int = setting(
        0, "Move each frame's label this many [frames later](labels.md#frame-numbers)", ge=-1000, le=1000
    )
    first_frame: Int | None = setting(
        None, "Whether [your own frame numbers](labels.md#frame-numbers) start at 0 or 1", ge=0, le=1
    )
    active_from: Int = setting(2, "The intensity from which an action unit counts as active", ge=1, le=5)
    expressions: tuple[str, ...] = setting(
        (),
        "The names of the expressions in [your table](labels.md#your-own-table), in the order of their ids",
    )
