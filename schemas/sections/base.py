"""How a setting is declared, and the spellings that it accepts."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

_SPELLINGS = {"jpg": "jpeg"}


def setting(default: Any, meaning: str, *, path: bool = False, **limits: Any) -> Any:
    """Declare a setting. With `path`, its value names files, relative to the recipe file that gives it."""
    return Field(default=default, description=meaning, json_schema_extra={"path": path}, **limits)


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
