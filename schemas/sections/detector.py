"""How faces are found."""

from typing import Annotated, Literal

from schemas.sections.base import EVERYTHING, MOVING, Float, Int, Section, Word, setting


class DetectorRecipe(Section):
    family: Annotated[Literal["retinaface"], Word] = setting("retinaface", "The family", redoes=EVERYTHING)
    model: str = setting(
        "retinaface_mv1_0.25", "[A name or an ONNX file](install.md#weights)", redoes=EVERYTHING, min_length=1
    )
    search: Annotated[Literal["sparse", "every_frame"], Word] = setting(
        "sparse", "Or `every_frame`. Photos are always searched whole", redoes=MOVING
    )
    search_side: Int = setting(
        640, "The long side of a whole-frame search", redoes=EVERYTHING, ge=128, le=2048
    )
    min_face: Int = setting(
        24,
        "The smallest face to seek in large pictures, in pixels. Raise it for speed",
        redoes=EVERYTHING,
        ge=8,
    )
    min_score: Float = setting(0.5, "Weaker detections are not faces", redoes=EVERYTHING, ge=0.1, lt=1)
