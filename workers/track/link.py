"""Linking faces into tracks, and dropping the tracks that were never convincing."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from faceshard.schemas.sections.faces import TrackRecipe
from faceshard.workers.detect.faces import SCORE, SEARCH_SCORE, Face, best_pairs, overlap, overlaps
from faceshard.workers.track.find import Sighting

_LINK_IOU = 0.25
_SURE_IN_A_SEARCH = 0.85
_SURE_IN_A_WINDOW, _SURE_WINDOWS = 0.99, 3
_HELD_FRAMES = 60  # the longest that a frame waits for the verdict on its tracks


@dataclass(eq=False)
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


def link_tracks(sightings: Iterable[Sighting], recipe: TrackRecipe) -> Iterator[Sighting]:
    """Yield the same sightings with their tracks, which are numbered from 0 in order of appearance."""
    live: list[_Track] = []
    held: deque[tuple[Sighting, list[_Track]]] = deque()
    numbers = count()
    previous_time = 0.0

    def release() -> Sighting:
        sighting, tracks = held.popleft()
        for track in tracks:
            if track.number is None and track.is_convincing(recipe):
                track.number = next(numbers)
        kept = sorted((track.number, place) for place, track in enumerate(tracks) if track.number is not None)
        places = [place for _, place in kept]
        crops = sighting.crops and [sighting.crops[place] for place in places]
        return Sighting(
            sighting.frame, sighting.cut, sighting.faces[places], [n for n, _ in kept], crops=crops
        )

    def is_settled(tracks: list[_Track]) -> bool:
        return all(track.is_convincing(recipe) or track not in live for track in tracks)

    for sighting in sightings:
        # A gap is measured up to the frame before, so that a slow frame rate is not itself a gap.
        live = [] if sighting.cut else [t for t in live if previous_time - t.time <= recipe.max_gap_seconds]
        previous_time = sighting.frame.time
        held.append((sighting, _assign(list(sighting.faces), sighting.frame.time, live)))
        while held and (len(held) > _HELD_FRAMES or is_settled(held[0][1])):
            yield release()
    while held:
        yield release()


def number_faces(sightings: Iterable[Sighting]) -> Iterator[Sighting]:
    """Make each face of a photo a track of its own, numbered from left to right."""
    return (replace(sighting, tracks=range(len(sighting.faces))) for sighting in sightings)


def _assign(faces: list[Face], time: float, live: list[_Track]) -> list[_Track]:
    """Return the track of each face in a frame, and add any new tracks to `live`."""
    matches: dict[int, int] = {}
    if len(live) == len(faces) == 1:  # the usual case, several times quicker without arrays
        matches = {0: 0} if overlap(faces[0], live[0].face) > _LINK_IOU else {}
    elif live and faces:
        likeness = overlaps(np.array(faces), np.array([track.face for track in live]))
        # Of two tracks in one place, the one seen last wins, or they would take turns.
        newest = max(track.time for track in live)
        likeness += (likeness > _LINK_IOU) * [track.time == newest for track in live]
        matches = dict(best_pairs(likeness, _LINK_IOU))
    tracks = []
    for position, face in enumerate(faces):
        if position not in matches:
            live.append(_Track(face, time))
        tracks.append(live[matches.get(position, -1)])
        tracks[-1].extend(face, time)
    return tracks
