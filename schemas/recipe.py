"""The recipe: every setting that changes the output. docs/recipes.md explains each key."""

import hashlib
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator

ARCFACE_112 = (
    (38.2946, 51.6963),
    (73.5318, 51.5014),
    (56.0252, 71.7366),
    (41.5493, 92.3655),
    (70.7299, 92.2041),
)

_SPELLINGS = {"jpg": "jpeg"}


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


_Word = BeforeValidator(_as_typed)
_Int = Annotated[int, BeforeValidator(_not_yes_or_no)]
_Float = Annotated[float, BeforeValidator(_not_yes_or_no)]
_Point = tuple[_Float, _Float]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class DecodeRecipe(Section):
    sequences: bool = False
    sequence_fps: _Float = Field(default=25.0, gt=0, le=10_000)
    segment_seconds: _Float = Field(default=600.0, ge=2)


class DetectorRecipe(Section):
    family: Annotated[Literal["retinaface"], _Word] = "retinaface"
    model: str = Field(default="retinaface_mv1_0.25", min_length=1)
    search: Annotated[Literal["sparse", "every_frame"], _Word] = "sparse"
    search_side: _Int = Field(default=640, ge=128, le=2048)
    min_face: _Int = Field(default=24, ge=8)
    min_score: _Float = Field(default=0.5, ge=0.1, lt=1)


class TrackRecipe(Section):
    max_gap_seconds: _Float = Field(default=0.5, ge=0, le=60)
    min_weak_frames: _Int = Field(default=25, ge=1, le=60)


class FaceRecipe(Section):
    size: _Int = Field(default=112, ge=16, le=1024)
    format: Annotated[Literal["jpeg", "png"], _Word] = "jpeg"
    quality: _Int = Field(default=95, ge=1, le=100)
    template: tuple[_Point, _Point, _Point, _Point, _Point] = ARCFACE_112

    @field_validator("template")
    @classmethod
    def _is_a_shape(cls, points: tuple[_Point, ...]) -> tuple[_Point, ...]:
        if len(set(points)) < 5:
            raise ValueError("should be five different points")
        return points

    @property
    def template_points(self) -> list[tuple[float, float]]:
        """The template, which is given for 112 pixels, at `size`."""
        return [(x * self.size / 112, y * self.size / 112) for x, y in self.template]

    @property
    def extension(self) -> str:
        return ".jpg" if self.format == "jpeg" else ".png"


class SplitRecipe(Section):
    train: _Float = Field(default=0.0, ge=0)
    val: _Float = Field(default=0.0, ge=0)
    test: _Float = Field(default=0.0, ge=0)
    seed: _Int = 0

    def of(self, sha256: str | None) -> str | None:
        """Drawn from the content, so that copies fall on one side and new sources move no old one."""
        total = self.train + self.val + self.test
        if not total or sha256 is None:
            return None
        draw = int(hashlib.sha256(f"{self.seed} {sha256}".encode()).hexdigest()[:12], 16) / 16**12 * total
        return "train" if draw < self.train else "val" if draw < self.train + self.val else "test"


class Recipe(Section):
    sources: Annotated[tuple[str, ...], BeforeValidator(_listed)] = ()
    out: str | None = None
    decode: DecodeRecipe = DecodeRecipe()
    detector: DetectorRecipe = DetectorRecipe()
    tracks: TrackRecipe = TrackRecipe()
    faces: FaceRecipe = FaceRecipe()
    splits: SplitRecipe = SplitRecipe()

    def stored(self) -> dict[str, Any]:
        """As kept with the dataset: without `sources` and `out`, which only say where things are."""
        return self.model_dump(mode="json", exclude={"sources", "out"})
