"""Giving landmarks to the boxes of a detector that has none, from the windows of another detector."""

from collections.abc import Sequence

import numpy as np

from faceshard.workers.decode.picture import Picture
from faceshard.workers.detect.detector import Detector
from faceshard.workers.detect.faces import BOX, COLUMNS, LANDMARKS, SCORE, Face, Faces
from faceshard.workers.detect.windows import Guess, look, roll

_UPRIGHT = np.radians(10)


def borrow_landmarks(pictures: Sequence[Picture], found: Sequence[Faces], lender: Detector) -> list[Faces]:
    """Return the same boxes and scores with landmarks. A box in which `lender` sees no face is dropped."""
    boxes = [(at, face) for at, faces in enumerate(found) for face in faces]
    seen = look([Guess(pictures[at], face) for at, face in boxes], lender)
    # A box says nothing of roll, so only a second window can show a tilted face upright.
    tilted = {n: face for n, face in enumerate(seen) if face is not None and abs(roll(face)) > _UPRIGHT}
    again = look([Guess(pictures[boxes[n][0]], face) for n, face in tilted.items()], lender)
    for n, face in zip(tilted, again, strict=True):
        if face is not None:
            seen[n] = face

    result: list[list[Face]] = [[] for _ in found]
    for (at, box), face in zip(boxes, seen, strict=True):
        if face is not None:
            result[at].append(np.r_[box[BOX], face[LANDMARKS], box[SCORE:]])
    return [np.array(faces).reshape(-1, COLUMNS) for faces in result]
