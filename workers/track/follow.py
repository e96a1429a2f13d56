"""Following the faces that searches find through a stretch of frames, forwards and backwards.

The network looks at a face in a window every few frames, and the face is carried in between. Where it cannot
be carried, or the window does not agree, the gap is halved, down to a window in every frame.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from faceshard.schemas.sections.detector import DetectorRecipe
from faceshard.workers.decode.limits import check_face_count
from faceshard.workers.decode.picture import Box, Frame
from faceshard.workers.detect.detector import Detector
from faceshard.workers.detect.doubts import discount_lookalikes, without_parts
from faceshard.workers.detect.faces import (
    BOX,
    COLUMNS,
    SAME_FACE_IOU,
    SCORE,
    SEARCH_SCORE,
    Face,
    Faces,
    overlap,
    side,
)
from faceshard.workers.detect.search import search
from faceshard.workers.detect.upright import is_upright, may_be_turned, righted
from faceshard.workers.detect.views import View, close_views, search_view, views_of
from faceshard.workers.detect.windows import SURE, Guess, look
from faceshard.workers.track.carry import bridged, carried

_WORTH_A_LOOK = 0.25
_OVERRULES_A_SEARCH = 0.97  # a window must score this to keep a face that the search doubted
_LOSS_IS_SUSPECT = 0.8
_SAME_BOX_IOU = 0.6
_SURE_GAP, _WEAK_GAP = 10, 5  # the most frames from one window to the next
_FRAMES_A_TRY = 16


class _Lead(NamedTuple):
    """A place where a face may be. It is `seen` if a search found it there, and predicted if not."""

    at: int
    face: Face
    seen: bool = False


class _Trip(NamedTuple):
    """A face on its way from a frame, a `step` at a time. `path` has it as carried into the next ones."""

    start: _Lead
    step: int
    path: list[Face]

    @property
    def end(self) -> _Lead:
        """Where the network must look next. A face that could not be carried is sought where it was."""
        if not self.path:
            return _Lead(self.start.at + self.step, self.start.face)
        return _Lead(self.start.at + self.step * len(self.path), self.path[-1])


class Follower:
    """The faces found so far in `frames`. The shot's frame `before` them, with its faces, is at -1."""

    def __init__(
        self,
        frames: Sequence[Frame],
        before: tuple[Frame, Faces] | None,
        detector: Detector,
        recipe: DetectorRecipe,
    ) -> None:
        self.frames, self._places = [*frames, *(before or ())[:1]], range(len(frames))
        self.searched: set[int] = set()  # the frames that were searched whole
        self._detector, self._recipe = detector, recipe
        self._sure, self._suspect, self._overruling = map(
            detector.as_sure_as, (SURE, _LOSS_IS_SUSPECT, _OVERRULES_A_SEARCH)
        )
        self._found: defaultdict[int, list[Face]] = defaultdict(list, {-1: list(before[1]) if before else []})
        self._tried: defaultdict[int, list[Face]] = defaultdict(list)
        self._fresh = [_Lead(-1, face) for face in self._found[-1]]  # found, and not yet followed
        self._lost: list[_Lead] = []

    def faces(self, at: int) -> Faces:
        return np.array(self._found[at]).reshape(-1, COLUMNS)

    def take_lost(self, at: int) -> list[Face]:
        """Return the faces that were lost on their way to a frame and are not back, each only once."""
        due = [lead.face for lead in self._lost if lead.at <= at and not self._has(at, lead.face)]
        self._lost = [lead for lead in self._lost if lead.at > at]
        return due

    def search(
        self,
        at: int,
        boxes: Sequence[Box] | None = None,
        close: Sequence[View] = (),
        *,
        finely: Box | None = None,
    ) -> None:
        """Search some boxes of a frame, or all of it and one box `finely`, and look at what is found."""
        picture, least = self.frames[at].picture, self._recipe.min_score
        views = None if boxes is None else views_of(boxes, picture.size, self._recipe)
        found = [
            face for view in (*(views or ()), *close) for face in search_view(picture, self._detector, view)
        ]
        if views is None:
            fine = finely is not None
            found[:0] = search(
                picture, self._detector, self._recipe, close_ups=True, fine=fine, within=finely
            )
            self.searched.add(at)
        check_face_count(sum(face[SCORE] >= least for face in found))
        self._check(
            [_Lead(at, face, seen=True) for face in found if face[SCORE] >= min(_WORTH_A_LOOK, least)]
        )

    def follow(self) -> None:
        """Follow the faces that have been found since the last call, until they are lost."""
        trips: list[_Trip] = []
        while self._fresh or trips:
            fresh, self._fresh = self._fresh, []
            trips += [trip for lead in fresh for step in (-1, 1) if (trip := self._trip(lead, step))]
            self._check([trip.end for trip in trips])
            lost: defaultdict[int, list[Box]] = defaultdict(list)
            shorter = []
            for trip in trips:
                at, guess, _ = trip.end
                end = next((face for face in self._found[at] if overlap(face, guess) > SAME_FACE_IOU), None)
                if len(trip.path) < 2:
                    if end is None and trip.step > 0:
                        self._lost.append(trip.end)
                    if end is None and trip.start.face[SCORE] >= self._suspect and at not in self.searched:
                        lost[at].append(surroundings(guess))
                elif end is not None and (between := bridged(trip.path, end)):
                    for number, face in enumerate(between, 1):
                        self._keep(trip.start.at + number * trip.step, face)
                else:
                    shorter.append(trip._replace(path=trip.path[: len(trip.path) // 2]))
            for at in sorted(lost):
                self.search(
                    at, lost[at], close_views(lost[at], self.frames[at].picture.size, self._recipe) or ()
                )
            trips = shorter

    def finish(self) -> list[Faces]:
        """Return the faces in each frame."""
        if not self._detector.refines:  # the scores of other families do not tell these things apart
            return [self.faces(at) for at in self._places]
        self._fresh = self._righted()
        self.follow()
        found = [without_parts(self.faces(at)) for at in self._places]
        for at in self._places:
            discount_lookalikes(self.frames[at].picture, found[at])
        return found

    def _trip(self, start: _Lead, step: int) -> _Trip | None:
        """Carry a face as far as it may go, or to where it is known. Return None if it has nowhere to go."""
        if start.at + step not in self._places or self._has(start.at + step, start.face):
            return None
        gap, first = _SURE_GAP if start.face[SCORE] >= self._sure else _WEAK_GAP, self.frames[start.at]
        ahead = [
            at
            for at in range(start.at + step, start.at + step * (gap + 1), step)
            if at in self._places and abs(self.frames[at].index - first.index) <= gap
        ]
        path: list[Face] = []
        if len(ahead) > 1:
            for face in carried(start.face, first.picture, (self.frames[at].picture for at in ahead)):
                path.append(face)
                if self._has(ahead[len(path) - 1], face):
                    break
        return _Trip(start, step, path)

    def _righted(self) -> list[_Lead]:
        """Forget each chain whose face is far from upright, and return a right look to start again from.

        A search gives such a face wrong landmarks. A window that follows it from a right look does not.
        """
        chains = [sorted(chain, key=lambda lead: lead.face[SCORE]) for chain in self._chains()]
        doubted = [chain for chain in chains if may_be_turned([lead.face for lead in chain])]
        # A half-hidden face shows its way up in only some frames, so a turned one gets several tries.
        tries = [
            (n, lead)
            for n, chain in enumerate(doubted)
            for lead in (chain[-1:] if is_upright(chain[-1].face) else chain[::-_FRAMES_A_TRY])
        ]
        faces = righted([Guess(self.frames[lead.at].picture, lead.face) for _, lead in tries], self._detector)
        best: dict[int, _Lead] = {}
        for (n, lead), face in zip(tries, faces, strict=True):
            if face is not None and face[SCORE] >= best.get(n, doubted[n][-1]).face[SCORE]:
                best[n] = _Lead(lead.at, face)
        for n, lead in best.items():
            for at, wrong, _ in doubted[n]:
                self._found[at] = [found for found in self._found[at] if found is not wrong]
                self._tried[at].clear()
            lead.face[SEARCH_SCORE] = max(each.face[SEARCH_SCORE] for each in doubted[n])
        return [lead for lead in best.values() if self._keep(lead.at, lead.face)]

    def _chains(self) -> list[list[_Lead]]:
        """Group the faces that follow one another in the same place."""
        chains: list[list[_Lead]] = []
        ends: list[list[_Lead]] = []
        for at in self._places:
            earlier, ends = ends, []
            for face in self._found[at]:
                chain = next((each for each in earlier if overlap(face, each[-1].face) > SAME_FACE_IOU), [])
                if not chain:
                    chains.append(chain)
                chain.append(_Lead(at, face))
                ends.append(chain)
        return chains

    def _check(self, leads: list[_Lead]) -> None:
        """Look at each lead that is not yet settled, and keep the faces that are new."""
        open_leads = []
        for lead in leads:
            if self._is_open(lead):
                self._tried[lead.at].append(lead.face)
                open_leads.append(lead)
        guesses = [Guess(self.frames[lead.at].picture, lead.face) for lead in open_leads]
        results = look(guesses, self._detector, narrow=len(self._places) > 1)
        for lead, seen in zip(open_leads, results, strict=True):
            face = self._judge(lead, seen)
            if face is not None and self._keep(lead.at, face):
                self._fresh.append(_Lead(lead.at, face))

    def _judge(self, lead: _Lead, face: Face | None) -> Face | None:
        """Return the face to record, if any, given what the window at a lead saw."""
        least = self._recipe.min_score
        searched = lead.face[SCORE] if lead.seen else 0.0
        if face is None or face[SCORE] < least or self._has_strayed(lead, face):
            return lead.face if searched >= least else None  # some faces need their surroundings
        if lead.seen and searched < least and face[SCORE] < self._overruling:
            return None
        if searched >= self._sure and overlap(face, lead.face) < _SAME_BOX_IOU:  # either may be the wrong one
            face[BOX] = (face[BOX] + lead.face[BOX]) / 2
        face[SCORE], face[SEARCH_SCORE] = max(face[SCORE], searched), searched
        return face

    def _has_strayed(self, lead: _Lead, face: Face) -> bool:
        """Return whether a window slid off a half-hidden face onto its neighbour, with no frame to help."""
        return len(self._places) == 1 and self._has(lead.at, face) and not self._has(lead.at, lead.face)

    def _is_open(self, lead: _Lead) -> bool:
        if lead.seen:
            for found in self._found[lead.at]:
                if overlap(lead.face, found) > SAME_FACE_IOU:
                    found[SEARCH_SCORE] = max(found[SEARCH_SCORE], lead.face[SCORE])
            return not self._has(lead.at, lead.face, min(lead.face[SCORE], self._sure))
        return not self._has(lead.at, lead.face) and not any(
            overlap(lead.face, tried) > 0.7 for tried in self._tried[lead.at]
        )

    def _has(self, at: int, face: Face, min_score: float = 0.0) -> bool:
        return any(
            overlap(face, found) > SAME_FACE_IOU and found[SCORE] >= min_score for found in self._found[at]
        )

    def _keep(self, at: int, face: Face) -> bool:
        """Record a face unless a better look at it is recorded already."""
        if self._has(at, face, face[SCORE]):
            return False
        self._found[at] = [found for found in self._found[at] if overlap(face, found) <= SAME_FACE_IOU] + [
            face
        ]
        return True


def surroundings(face: Face) -> Box:
    """Return a face's box with enough around it for a search to know the face, also if it has moved."""
    (x1, y1, x2, y2), margin = face[BOX].tolist(), 0.4 * side(face)
    return round(x1 - margin), round(y1 - margin), round(x2 + margin), round(y2 + margin)
