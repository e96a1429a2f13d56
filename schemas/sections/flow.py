"""Farneback's settings, under the names that OpenCV gives them."""

from typing import Annotated, Literal

from faceshard.schemas.sections.base import Float, Int, Section, Word, setting


class FlowRecipe(Section):
    enabled: bool = setting(True, "Store flow with each clip")
    pyr_scale: Float = setting(0.5, "The scale from one pyramid level to the next", gt=0, lt=1)
    levels: Int = setting(3, "The most pyramid levels, besides the frame itself", ge=0, le=16)
    winsize: Int = setting(15, "The side of the averaging window", ge=3, le=255)
    window: Annotated[Literal["box", "gaussian"], Word] = setting(
        "box", "The window's shape: `box`, or `gaussian` for OpenCV's `OPTFLOW_FARNEBACK_GAUSSIAN`"
    )
    iterations: Int = setting(3, "The number of iterations at each level", ge=1, le=50)
    poly_n: Int = setting(5, "The radius of the polynomial fit", ge=1, le=15)
    poly_sigma: Float = setting(1.2, "The sigma of the Gaussian that weighs that fit", ge=0.3, le=15)
