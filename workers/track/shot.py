"""The fast path, which decides where and when the frames of one shot are searched.

The first frame is searched whole. Every fifth frame after it is searched wherever it shows something new, so
a face that is on screen for five frames meets a search. `follow.py` takes each face from there to the others.
"""

from collections.abc import Sequence

from faceshard.schemas.sections.detector import DetectorRecipe
from faceshard.workers.decode.picture import Frame
from faceshard.workers.detect.detector import Detector
from faceshard.workers.detect.faces import SCORE, Faces
from faceshard.workers.detect.views import close_views
from faceshard.workers.detect.windows import SURE
from faceshard.workers.track.follow import Follower, surroundings
from faceshard.workers.track.unseen import Unseen

SEARCH_FRAMES, _SEARCH_SECONDS = 5, 0.55  # a slow video is searched in more of its frames
# A fine search follows this many searches after a change, to find what was too faint to show as new.
_FINE_AFTER_SEARCHES = 20


class Shot:
    """Finds the faces of one shot, a stretch of frames at a time."""

    def __init__(self, detector: Detector, recipe: DetectorRecipe) -> None:
        self._detector, self._recipe = detector, recipe
        self._before: tuple[Frame, Faces] | None = None
        self._unseen: Unseen | None = None
        self._since_change = 0  # in searches, and 0 if nothing has changed since the last fine search

    def faces_in(self, frames: Sequence[Frame]) -> list[Faces]:
        """Return the faces in each of the shot's next frames."""
        follower, last = Follower(frames, self._before, self._detector, self._recipe), len(frames) - 1
        searched = 0 if self._before is None or self._recipe.search == "every_frame" else -1
        if searched == 0:
            follower.search(0, finely=(0, 0, *frames[0].picture.size))
        follower.follow()
        for at in range(searched + 1, last + 1):
            if at == last or _is_too_late(frames[at + 1], follower.frames[searched]):
                self._unseen = self._unseen or Unseen(follower.frames[searched].picture)
                self._search(follower, self._unseen, searched, at)
                searched = at
        found = follower.finish()
        self._before = frames[-1], found[-1]
        return found

    def _search(self, follower: Follower, unseen: Unseen, before: int, at: int) -> None:
        """Search what is new in a frame, and the places of the faces that have been weak or lost since."""
        picture, faces = follower.frames[at].picture, follower.faces(at)
        is_sure = faces[:, SCORE] >= self._detector.as_sure_as(SURE)
        lost = follower.take_lost(at)
        for face in follower.faces(before) if lost else ():
            unseen.forget(face)
        boxes = unseen.boxes(picture, faces[is_sure])
        self._since_change += bool(boxes or self._since_change)
        boxes += map(surroundings, (*faces[~is_sure], *lost))
        close = close_views(boxes, picture.size, self._recipe, unseen.striking)
        if close is None or self._since_change > _FINE_AFTER_SEARCHES:
            self._since_change = 0
            follower.search(at, finely=unseen.closely())
        else:
            follower.search(at, boxes, close)
        if at in follower.searched:
            unseen.see_all()
        follower.follow()


def _is_too_late(frame: Frame, searched: Frame) -> bool:
    return frame.index - searched.index > SEARCH_FRAMES or frame.time - searched.time > _SEARCH_SECONDS
