"""Farneback's settings, under the names that OpenCV gives them."""

from typing import Annotated, Literal

from faceshard.schemas.sections.base import Float, Int, Section, Word, setting


class FlowRecipe(Section):
    enabled: bool = setting(True, "Store flow with each clip")
    pyr_scale: Float = setting(0.5, "From one pyramid level to the next", gt=0, lt=1)
    levels: Int = setting(3, "The most levels below the frame itself", ge=0, le=16)
    winsize: Int = setting(15, "The side of the averaging window", ge=3, le=255)
    window: Annotated[Literal["box", "gaussian"], Word] = setting(
        "box", "Its shape. `gaussian` is OpenCV's flag `OPTFLOW_FARNEBACK_GAUSSIAN`"
    )
    iterations: Int = setting(3, "At each level", ge=1, le=50)
    poly_n: Int = setting(5, "The radius of the polynomial fit", ge=1, le=15)
    poly_sigma: Float = setting(1.2, "The Gaussian that weighs that fit", ge=0.3, le=15)
