"""How a setting is declared. The manual's table of keys and the rebuild rules both come from here."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

Stage = Literal["photo", "video", "sequence", "crop", "split"]
"""Work that a changed setting redoes: one kind of source, the crops of stored landmarks, or splits."""

MOVING: tuple[Stage, ...] = ("video", "sequence")
EVERYTHING: tuple[Stage, ...] = ("photo", *MOVING)

_SPELLINGS = {"jpg": "jpeg"}


def setting(
    default: Any, meaning: str, *, redoes: tuple[Stage, ...] = (), path: bool = False, **limits: Any
) -> Any:
    """With `path`, the value names files, and in a recipe file it starts from that file's folder."""
    extra: dict[str, Any] = {"redoes": list(redoes), "path": path}
    return Field(default=default, description=meaning, json_schema_extra=extra, **limits)


def _as_typed(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    word = value.strip().lower().replace("-", "_").replace(" ", "_")
    return _SPELLINGS.get(word, word)


def _not_yes_or_no(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Word = BeforeValidator(_as_typed)
Int = Annotated[int, BeforeValidator(_not_yes_or_no)]
Float = Annotated[float, BeforeValidator(_not_yes_or_no)]
Paths = Annotated[tuple[str, ...], BeforeValidator(_listed)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
