"""Farneback's flow along a run of frames."""

import cv2

from faceshard.flow import encode_flow
from schemas.sections.flow import FlowRecipe
from workers.decode.picture import Pixels


class FlowStream:
    """Takes the frames of one run in order. Use a new one after a gap."""

    def __init__(self, recipe: FlowRecipe) -> None:
        self._settings = recipe.model_dump(exclude={"enabled"})
        self._previous: Pixels | None = None

    def push(self, grey: Pixels) -> bytes | None:
        """The encoded flow from the frame before to this [height, width] uint8 one. None at first."""
        previous, self._previous = self._previous, grey
        if previous is None:
            return None
        return encode_flow(cv2.calcOpticalFlowFarneback(previous, grey, None, flags=0, **self._settings))  # type: ignore[arg-type]


def warm_up() -> None:
    """Call once before timing or forking, so that no clip pays for loading the kernel."""
