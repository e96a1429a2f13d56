"""How clips are cut."""

from typing import Annotated, Literal

from schemas.sections.base import MOVING, Float, Int, Section, Word, setting


class ClipRecipe(Section):
    mode: Annotated[Literal["none", "random", "windows", "faces"], Word] = setting(
        "none",
        "`random`: one clip a video. `windows`: the whole video. `faces`: windows along each track",
        redoes=MOVING,
    )
    seconds: Float = setting(10.0, "A clip's length", redoes=MOVING, gt=0, le=600)
    width: Int = setting(171, "Of a frame", redoes=MOVING, ge=16, le=4096)
    height: Int = setting(128, "Of a frame", redoes=MOVING, ge=16, le=4096)


class AudioRecipe(Section):
    mode: Annotated[Literal["none", "clips", "source"], Word] = setting(
        "none", "16 kHz mono sound with each of the `clips`, or for the whole `source`", redoes=("video",)
    )
