"""Linking faces into tracks, and dropping the tracks that were never convincing."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np

from schemas.sections.faces import TrackRecipe
from workers.align import CroppedFrame
from workers.detect.faces import SCORE, SEARCH_SCORE, Face, best_pairs, overlaps

_LINK_IOU = 0.25
_SURE_IN_A_SEARCH = 0.85
_SURE_IN_A_WINDOW, _SURE_WINDOWS = 0.99, 3
_HELD_FRAMES = 60  # how long a frame waits for the verdict on its tracks


@dataclass
class _Track:
    face: Face
    time: float
    frames: int = 0
    sure_windows: int = 0
    search_score: float = 0.0
    number: int | None = None

    def extend(self, face: Face, time: float) -> None:
        self.face, self.time = face, time
        self.frames += 1
        self.sure_windows += int(face[SCORE] >= _SURE_IN_A_WINDOW)
        self.search_score = max(self.search_score, face[SEARCH_SCORE])

    def is_convincing(self, recipe: TrackRecipe) -> bool:
        return (
            self.search_score >= _SURE_IN_A_SEARCH
            or self.sure_windows >= _SURE_WINDOWS
            or (self.frames >= recipe.min_weak_frames and self.search_score > 0)
        )


def link_tracks(frames: Iterable[CroppedFrame], recipe: TrackRecipe) -> Iterator[CroppedFrame]:
    """The same frames, with tracks numbered from 0 in order of appearance."""
    live: list[_Track] = []
    held: deque[tuple[CroppedFrame, list[_Track]]] = deque()
    numbers = count()
    previous_time = 0.0

    def release() -> CroppedFrame:
        frame, tracks = held.popleft()
        for crop, track in zip(frame.crops, tracks, strict=True):
            if track.number is None and track.is_convincing(recipe):
                track.number = next(numbers)
            crop.track = -1 if track.number is None else track.number
        frame.crops = sorted((crop for crop in frame.crops if crop.track >= 0), key=lambda crop: crop.track)
        return frame

    for frame in frames:
        # Measured to the frame before, so that a slow frame rate is not itself a gap.
        live = [] if frame.cut else [t for t in live if previous_time - t.time <= recipe.max_gap_seconds]
        held.append((frame, _assign(frame, live)))
        previous_time = frame.time
        if len(held) > _HELD_FRAMES:
            yield release()
    while held:
        yield release()


def number_faces(frames: Iterable[CroppedFrame]) -> Iterator[CroppedFrame]:
    """For a photo, where each face is a track of its own, numbered from left to right."""
    for frame in frames:
        for number, crop in enumerate(frame.crops):
            crop.track = number
        yield frame


def _assign(frame: CroppedFrame, live: list[_Track]) -> list[_Track]:
    """The track of each face in the frame. New tracks join `live`."""
    matches: dict[int, int] = {}
    if live and frame.crops:
        likeness = overlaps(np.array([crop.face for crop in frame.crops]), np.array([t.face for t in live]))
        # Of two tracks in one place, the one seen last wins, or they would take turns.
        newest = max(track.time for track in live)
        likeness += (likeness > _LINK_IOU) * [track.time == newest for track in live]
        matches = dict(best_pairs(likeness, _LINK_IOU))
    tracks = []
    for position, crop in enumerate(frame.crops):
        if position not in matches:
            live.append(_Track(crop.face, frame.time))
        tracks.append(live[matches.get(position, -1)])
        tracks[-1].extend(crop.face, frame.time)
    return tracks
