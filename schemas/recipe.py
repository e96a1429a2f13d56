"""The recipe: every setting that changes the output."""

from collections.abc import Iterator
from typing import Any, NamedTuple, cast

from pydantic import BaseModel

from schemas.sections.base import Paths, Section, Stage, setting
from schemas.sections.clips import AudioRecipe, ClipRecipe
from schemas.sections.decode import DecodeRecipe
from schemas.sections.dedup import DedupRecipe
from schemas.sections.detector import DetectorRecipe
from schemas.sections.faces import FaceRecipe, TrackRecipe
from schemas.sections.flow import FlowRecipe
from schemas.sections.join import JoinRecipe, SplitRecipe
from schemas.sections.labels import LabelRecipe
from schemas.sections.tags import TagRecipe


class Recipe(Section):
    sources: Paths = setting((), "Used when the command names none. Not stored", path=True)
    out: str | None = setting(None, "Used when the command has no `--out`. Not stored", path=True)
    decode: DecodeRecipe = DecodeRecipe()
    detector: DetectorRecipe = DetectorRecipe()
    tracks: TrackRecipe = TrackRecipe()
    faces: FaceRecipe = FaceRecipe()
    clips: ClipRecipe = ClipRecipe()
    flow: FlowRecipe = FlowRecipe()
    audio: AudioRecipe = AudioRecipe()
    dedup: DedupRecipe = DedupRecipe()
    labels: LabelRecipe = LabelRecipe()
    tags: TagRecipe = TagRecipe()
    join: JoinRecipe = JoinRecipe()
    splits: SplitRecipe = SplitRecipe()

    @property
    def needs_detector(self) -> bool:
        return (self.faces.enabled or self.clips.mode == "faces") and not self.faces.ready_made

    def stored(self) -> dict[str, Any]:
        """As kept with the dataset: without the keys that only say where the input and output are."""
        return self.model_dump(mode="json", exclude={"sources": True, "out": True, "labels": {"path"}})


class Setting(NamedTuple):
    key: str
    default: Any
    meaning: str
    redoes: list[Stage]
    path: bool


def settings(model: type[BaseModel] = Recipe, prefix: str = "") -> Iterator[Setting]:
    """Every setting, by dotted key."""
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from settings(type(field.default), f"{name}.")
        else:
            extra = cast(dict[str, Any], field.json_schema_extra)
            yield Setting(
                prefix + name, field.default, field.description or "", extra["redoes"], extra["path"]
            )
