"""Deciding which face each of a source's labels goes to."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from faceshard.workers.annotate.looks import Pictures, stretches
from faceshard.workers.annotate.pairs import (
    NO_PAIRS,
    WHOLE,
    Pairs,
    Rows,
    best_of_each,
    by_frame,
    concatenated,
    in_shares,
)
from faceshard.workers.annotate.people import Choice, choose
from faceshard.workers.annotate.tracks import Tracks
from faceshard.workers.detect.faces import areas

_SAME_FACE = 0.2  # IoU; a dataset's box may be much looser or tighter than the detector's
_USUAL_MISSES = 0.2  # in this share of a video's frames, a face may go undetected without any doubt


@dataclass(frozen=True)
class Placed:
    """Where some faces, or some labels, are in their source."""

    frames: Rows
    boxes: NDArray[np.float64]  # [n, 4]: x1, y1, x2, y2, or NaN where there is no box

    def take(self, rows: Rows | slice) -> "Placed":
        return Placed(self.frames[rows], self.boxes[rows])


def pair_faces(
    faces: Placed,
    tracks: Rows,
    pictures: Pictures,
    labels: Placed,
    persons: NDArray[np.object_],
    told: dict[str | None, Choice],
    size: tuple[int, int],
) -> tuple[Pairs, list[str]]:
    """Pair one source's labels with its faces. Return the pairs, and any doubts about who is who.

    A label with a box goes to the face in that box. Any other goes to its person: `persons` says `left`,
    `right` or None for each label, and `told` holds the choices in the user's people file. `size` is
    the picture's width and height.
    """
    if not len(tracks) or not len(persons):
        return NO_PAIRS, []
    if np.isnan(faces.boxes[0, 0]):  # ready-made crops, one to a frame
        if len(set(persons.tolist())) > 1:
            return NO_PAIRS, ["two people are labelled, but there are the crops of only one"]
        return by_frame(faces.frames, labels.frames), []
    boxed = ~np.isnan(labels.boxes[:, 0])
    found, doubts = [], []
    if boxed.any():
        labels = Placed(labels.frames, labels.boxes * np.where(in_shares(labels.boxes)[:, None], size * 2, 1))
        found.append(_by_box(faces, labels, np.flatnonzero(boxed)))
        among_faces = boxed & (np.isin(labels.frames, faces.frames) | (labels.frames == WHOLE))
        if (
            missed := among_faces.sum() - len(np.unique(found[0].labels))
        ) > _USUAL_MISSES * among_faces.sum():
            doubts.append(f"no face lies in the box of {missed:,} of its {among_faces.sum():,} labels")
    if wanted := set(persons[~boxed].tolist()):
        members = stretches(faces.frames, tracks, pictures)
        if wanted == {None} and not told and len(members) == 1:
            return concatenated([*found, _to_person(faces, np.arange(len(tracks)), labels, ~boxed)]), doubts
        named = [number for choice in told.values() if isinstance(choice, tuple) for number in choice]
        seen = Tracks(members, faces.frames, tracks, faces.boxes, pictures, size, named)
        chosen = choose(seen, wanted, told, size[0])
        doubts += dict.fromkeys(chosen.doubts)
        for person, theirs in chosen.faces.items():
            largest = theirs[best_of_each(faces.frames[theirs], seen.face_weights[theirs])]
            found.append(_to_person(faces, largest, labels, ~boxed & (persons == person)))
    return concatenated(found), doubts


def _to_person(faces: Placed, theirs: Rows, labels: Placed, wanted: NDArray[np.bool_]) -> Pairs:
    """Pair the `wanted` labels with one person's faces, frame by frame."""
    rows = np.flatnonzero(wanted)
    pairs = by_frame(faces.frames[theirs], labels.frames[rows])
    return Pairs(theirs[pairs.targets], rows[pairs.labels])


def _by_box(faces: Placed, labels: Placed, rows: Rows) -> Pairs:
    """Pair each of these labels with the face in its frame that overlaps its box most."""
    face, label = by_frame(faces.frames, labels.frames[rows])
    label = rows[label]
    a, b = faces.boxes[face], labels.boxes[label]
    shared = np.maximum(np.minimum(a[:, 2:], b[:, 2:]) - np.maximum(a[:, :2], b[:, :2]), 0).prod(axis=1)
    overlap = shared / (areas(a) + areas(b) - shared)
    frame = faces.frames[face]
    best = best_of_each(label * (faces.frames[-1] + 1) + frame, overlap)
    best = best[overlap[best] > _SAME_FACE]
    # A face keeps only the labels whose box fits it best, so that it never gets an undetected neighbour's.
    nearest = np.zeros(len(faces.frames))
    np.maximum.at(nearest, face[best], overlap[best])
    best = best[overlap[best] == nearest[face[best]]]
    return Pairs(face[best], label[best])
