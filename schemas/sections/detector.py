"""How faces are found."""

from typing import Annotated, Any, Literal, Self

from pydantic import model_validator

from faceshard.schemas.sections.base import Float, Int, Section, Word, setting

Family = Literal["retinaface", "ssh", "scrfd"]

DEFAULT_MODEL = "retinaface_mv1_0.25"
_NAMES: dict[Family, tuple[str, ...]] = {
    "retinaface": (DEFAULT_MODEL, "retinaface_mv2", "retinaface_r34", "retinaface_r50"),
    "scrfd": ("buffalo_l", "buffalo_m", "buffalo_sc", "antelopev2"),
    "ssh": ("ssh",),
}
FAMILY_OF = {name: family for family, names in _NAMES.items() for name in names}

# These two search as their publishers do. docs/detectors.md has what the fast path would cost them.
_DEFAULTS: dict[Family, dict[str, Any]] = {
    "retinaface": {},
    "scrfd": {"model": "buffalo_l", "search": "every_frame", "min_face": None},
    "ssh": {"model": "ssh", "search": "every_frame", "min_face": None, "close_ups": "if_empty"},
}


def as_name(model: str) -> str:
    return model.strip().lower().removesuffix(".onnx")


class DetectorRecipe(Section):
    family: Annotated[Family, Word] = setting(
        "retinaface", "`retinaface`, `ssh` or `scrfd`. A published model's name implies it"
    )
    model: str = setting(
        DEFAULT_MODEL, "[A name or an ONNX file](detectors.md). Each family has a default", min_length=1
    )
    search: Annotated[Literal["sparse", "every_frame"], Word] = setting(
        "sparse",
        "`sparse` searches some frames whole and [follows the faces in between](detectors.md#the-fast-path). "
        "`every_frame`, the default of `ssh` and `scrfd`, searches all. Photos are always searched whole",
    )
    search_side: Int = setting(
        640, "The length in pixels to which a frame's long side is scaled for a search", ge=128, le=2048
    )
    min_face: Int | None = setting(
        24,
        "The smallest face to seek in large pictures, in pixels. Raise it for speed. "
        "With `null`, the default of `ssh` and `scrfd`, there is no tiled search",
        ge=8,
    )
    close_ups: Annotated[Literal["always", "if_empty"], Word] = setting(
        "always",
        "When to [search for very large faces](detectors.md#searching) too. `ssh` defaults to `if_empty`",
    )
    min_score: Float = setting(0.5, "The least score that counts as a face", ge=0.1, lt=1)
    mean: tuple[Float, Float, Float] | None = setting(
        None, "The `[red, green, blue]` to subtract, if your own model's differs from its family's"
    )

    @model_validator(mode="after")
    def _complete(self) -> Self:
        """Fill in the family's defaults, so that the stored recipe says what really ran."""
        given, values = self.model_fields_set, vars(self)
        if "family" not in given:
            values["family"] = FAMILY_OF.get(as_name(self.model), self.family)
        values |= {key: value for key, value in _DEFAULTS[self.family].items() if key not in given}
        return self
