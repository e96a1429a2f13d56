"""The interface that searches and windows need from a detector."""

from collections.abc import Sequence
from typing import Protocol

from workers.decode.picture import Pixels
from workers.detect.faces import Faces


class Detector(Protocol):
    def detect(self, pictures: Sequence[Pixels], *, small_faces: bool) -> list[Faces]:
        """The faces in each of some pictures of one shape, weak ones included, best first.

        Sides are multiples of 32. Without `small_faces`, faces under about 48 pixels may be missed.
        """
        ...
