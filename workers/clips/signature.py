"""A video's signature: tiny grey pictures of its whole length, which show how it changes over time."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from faceshard.schemas.tables import SIGNATURE_SIDE

STEP_SECONDS = 1 / 8
MOST_STEPS = 1024  # a longer video's steps are made twice as long, as often as it takes


class Signature(NamedTuple):
    """A row of the `signatures` table, without its source."""

    step_seconds: float
    pictures: bytes

    def array(self) -> NDArray[np.uint8]:
        """Return the pictures as uint8 [steps, side, side]."""
        return np.frombuffer(self.pictures, np.uint8).reshape(-1, SIGNATURE_SIDE, SIGNATURE_SIDE)
