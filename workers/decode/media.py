"""Opening a source, and decoding it once for all who want its frames."""

from array import array
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

import numpy as np

from faceshard.schemas.recipe import Recipe
from faceshard.workers.clips.picks import Pick
from faceshard.workers.decode.ahead import read_ahead
from faceshard.workers.decode.audio import Soundtrack
from faceshard.workers.decode.decord import DecordVideo
from faceshard.workers.decode.limits import BadSource
from faceshard.workers.decode.photo import ImageSequence, Photo
from faceshard.workers.decode.picture import Frame
from faceshard.workers.decode.source import Source
from faceshard.workers.decode.timeline import IndexMismatch, PacketIndex, Timeline, frames_at, scan
from faceshard.workers.decode.video import Video
from faceshard.workers.tasks.meter import Meter

Media = Video | DecordVideo | Photo | ImageSequence

# Fewer are decoded in about a tenth of a second, which is worth paying to find all damage.
_WORTH_SKIPPING_PIXELS = 50_000_000
_LONGEST_PAUSE_SECONDS = 3600


@contextmanager
def open_media(source: Source, recipe: Recipe) -> Iterator[Media]:
    if source.kind == "sequence":
        yield ImageSequence(source.members, source.open, recipe.decode.sequence_fps)
        return
    with source.open() as file:
        if source.kind == "photo":
            yield Photo(file)
        else:
            video = DecordVideo(file) if recipe.decode.decoder == "decord" else Video(file)
            with closing(video):
                yield video


class Reading(ExitStack):
    """One pass over a source, in which each `Pick` gets its frames.

    Picks choose by the packets' timeline. Where decoding proves that wrong, as damage does, they
    choose again by the true one and get a second pass, so a result never rests on a wrong guess.

    Attributes:
        media: the one that was read, which knows the size and any damage.
        count: of the source's frames.
        seconds: until its last frame stops being shown.
    """

    def __init__(
        self, source: Source, media: Media, recipe: Recipe, picks: Sequence[Pick], meter: Meter
    ) -> None:
        super().__init__()
        self._source, self._recipe, self._picks, self._meter = source, recipe, picks, meter
        self.media, self.count, self.seconds = media, 0, 0.0
        self._sound: Soundtrack | None = None
        self._index = self._scan() if picks else None
        for pick in picks:
            assert self._index
            pick.choose(self._index.timeline)

    def frames(self, *, ahead: bool = False) -> Iterator[Frame]:
        """Every frame. With `ahead`, they are decoded on a second thread."""
        decoded = self.enter_context(read_ahead(self.media.frames(), enabled=ahead))
        numbers, times = array("q"), array("d")
        before = -min(1 / (self.media.fps or 1), _LONGEST_PAUSE_SECONDS)
        for frame in self._meter.timed("decode", decoded):
            self._check_pause(frame.time - before)
            self.count, self.seconds, before = self.count + 1, 2 * frame.time - before, frame.time
            self._meter.count_frame()
            if self._picks:
                numbers.append(frame.index)
                times.append(frame.time)
            for pick in self._picks:
                pick.offer(frame)
            yield frame
        if self._index:
            self._correct(Timeline(np.array(numbers), np.array(times), self._index.timeline.fps))

    def picks_only(self) -> None:
        """Instead of `frames`, when nobody else wants any."""
        if not self._skip_through():
            for _ in self.frames():
                pass

    def sound(self) -> Soundtrack:
        """Of a video whose first frame has been read."""
        if self._sound is None:
            assert not isinstance(self.media, Photo | ImageSequence)
            file = self.enter_context(self._source.open())
            self._sound = self.enter_context(closing(Soundtrack(file, self.media.origin_seconds)))
        return self._sound

    def _check_pause(self, seconds: float) -> None:
        """A wild timestamp would be filled with silence or repeated frames until the disk is full."""
        fills = self._recipe.clips.fps or self._recipe.audio.mode != "none"
        if fills and seconds > _LONGEST_PAUSE_SECONDS and self._source.kind == "video":
            raise BadSource(
                f"{seconds:,.0f} s between two frames is past the limit of {_LONGEST_PAUSE_SECONDS:,} s "
                "with clips.fps or audio.mode"
            )

    def _scan(self) -> PacketIndex:
        if self._source.kind == "sequence":
            numbers, fps = np.array([n for n, _ in self._source.members]), self._recipe.decode.sequence_fps
            return PacketIndex(Timeline(numbers, (numbers - numbers[0]) / fps, fps))
        with self._meter.stage("scan"), self._source.open() as file, closing(Video(file)) as video:
            return scan(video, self._meter.tick)

    def _skip_through(self) -> bool:
        index, video = self._index, self.media
        if not (self._recipe.clips.seek and isinstance(video, Video) and index and index.stamps is not None):
            return False
        wanted = sorted({number for pick in self._picks for number in pick.numbers})
        if (len(index.stamps) - len(wanted)) * video.stored_pixels < _WORTH_SKIPPING_PIXELS:
            return False
        self._check_pause(np.diff(index.timeline.times).max(initial=0))
        try:
            for frame in self._meter.timed("decode", frames_at(video, index, wanted)):
                for pick in self._picks:
                    pick.offer(frame)
        except IndexMismatch:
            self.media = self.enter_context(open_media(self._source, self._recipe))
            for pick in self._picks:
                pick.restart()
            return False
        self.count, self.seconds = len(index.stamps), index.timeline.ends[-1]
        self._meter.count_frame(self.count)
        return True

    def _correct(self, timeline: Timeline) -> None:
        misled = []
        for pick in self._picks:
            before = pick.numbers
            pick.choose(timeline)
            if pick.numbers != before:
                pick.restart()
                misled.append(pick)
        if misled:
            last = max(pick.numbers[-1] for pick in misled)
            with open_media(self._source, self._recipe) as media:
                for frame in self._meter.timed("decode", media.frames()):
                    for pick in misled:
                        pick.offer(frame)
                    if frame.index >= last:
                        break
