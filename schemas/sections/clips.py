"""How clips are cut."""

from typing import Annotated, Literal

from pydantic import ValidationInfo, field_validator

from faceshard.schemas.sections.base import Float, Int, Section, Word, setting

_SECONDS = 10.0


class ClipRecipe(Section):
    mode: Annotated[Literal["none", "random", "windows", "faces"], Word] = setting(
        "none",
        "`random` cuts one clip from each video, `windows` cuts up all of it, and `faces` follows tracks",
    )
    seconds: Float = setting(_SECONDS, "A clip's length in seconds", ge=0.01, le=600)
    frames: Int | None = setting(
        None, "A clip's length in frames, instead of `clips.seconds`", ge=1, le=20_000
    )
    hop: Float | None = setting(
        None,
        "The step from one window to the next, in the length's unit. By default it is the length",
        ge=0.01,
    )
    fps: Float | None = setting(
        None, "Drop or repeat frames to reach this rate. By default all are kept", gt=0, le=240
    )
    seed: Int = setting(0, "The seed that, with the source's SHA-256, places a `random` clip")
    seek: bool = setting(True, "[Skip](clips.md#seeking) what a `random` clip does not need of a long video")
    width: Int = setting(
        171, "The width of a clip's frames. Face clips take `faces.size` instead", ge=16, le=4096
    )
    height: Int = setting(128, "The height of a clip's frames", ge=16, le=4096)
    format: Annotated[Literal["jpeg", "png"], Word] = setting(
        "jpeg", "How frames are encoded: `jpeg` or `png`"
    )
    quality: Int = setting(95, "The JPEG quality, from 1 to 100", ge=1, le=100)

    @field_validator("frames")
    @classmethod
    def _is_the_only_length(cls, frames: int | None, info: ValidationInfo) -> int | None:
        if frames and info.data.get("seconds", _SECONDS) != _SECONDS:
            raise ValueError(
                "and clips.seconds both give a clip's length. Set clips.frames=null to use seconds"
            )
        return frames

    @field_validator("hop")
    @classmethod
    def _covers_every_frame(cls, hop: float | None, info: ValidationInfo) -> float | None:
        if hop is None:
            return None
        if info.data.get("mode") == "random":
            raise ValueError("means nothing for one random clip. Set clips.mode=windows, or clips.hop=null")
        unit = "frames" if info.data.get("frames") else "seconds"
        if hop > info.data.get(unit, hop):
            raise ValueError(f"is longer than clips.{unit} ({info.data[unit]:g}), so frames would be missed")
        if unit == "frames" and hop % 1:
            raise ValueError("should be a whole number, since clips.frames makes it count frames")
        return hop

    def in_frames(self, length: float | None = None) -> int | None:
        """Convert a length, by default a clip's, to frames. Return None if that depends on the source."""
        if self.frames:
            return round(length or self.frames)
        return max(round((length or self.seconds) * self.fps), 1) if self.fps else None


class AudioRecipe(Section):
    mode: Annotated[Literal["none", "clips", "source"], Word] = setting(
        "none", "Store 16 kHz mono sound with each of the `clips`, or for the whole `source`"
    )
