"""Confirming a video's candidates by how they change over time.

Every take from one camera is a candidate of every other. All candidates are therefore screened cheaply,
and only the likeliest are judged in full.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from faceshard.pipeline.annotate.duplicates.judge import Judgement, Match, judge
from faceshard.pipeline.annotate.duplicates.motion import Steps, motion, products, resampled
from faceshard.pipeline.annotate.duplicates.shifts import (
    Shift,
    Spectrum,
    best_shifts,
    coarse_motion,
    spectrum,
)
from faceshard.pipeline.annotate.duplicates.stored import Shelf
from faceshard.workers.clips.signature import Signature

_FEWEST_STEPS = 5  # a shorter video cannot be told from another
_FAINT = 0.5  # a video whose motion never has this squared length may show nothing but noise
_JUDGED, _MOST_JUDGED = 6, 32  # candidates for each video; past the first number, only the likely ones
_LIKELY_SCORE, _LIKELY_CORRELATION = 6.0, 0.8
_IN_DOUBT = Judgement(Match.UNSURE, 0.0)
_SCREENED_AT_ONCE = 128
_FASTEST, _OUTLINE_STEPS = 1.5, 24


class _Facts(NamedTuple):
    step_seconds: float
    seconds: float
    is_faint: bool


class Signatures:
    """The signatures of numbered videos, and what has been computed from them."""

    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf
        self._facts: dict[int, _Facts] = {}

    def add(self, video: int, signature: Signature) -> None:
        pictures = self._shelf.get(video, signature.array).astype(np.float32)
        moves = motion(pictures) if len(pictures) > 1 else np.zeros_like(pictures)
        seconds = len(pictures) * signature.step_seconds
        self._facts[video] = _Facts(signature.step_seconds, seconds, products(moves, moves).max() < _FAINT)

    def compare(self, video: int, candidates: Sequence[int]) -> dict[int, Judgement]:
        """Return the judgement on each candidate, in their order, except those that screening rules out."""
        steps = {earlier: self._common_step(video, earlier) for earlier in candidates}
        # A faint video does not put lively newcomers in doubt, or it would gather all takes in its split.
        is_faint = video in self._facts and self._facts[video].is_faint
        found = {earlier: _IN_DOUBT for earlier, step in steps.items() if is_faint or not step}
        telling = {earlier: step for earlier, step in steps.items() if step}
        for shift, earlier in self._likeliest(video, telling):
            ours, theirs = (self._pictures(each, steps[earlier]) for each in (video, earlier))
            judged = judge(ours[..., ::-1] if shift.mirrored else ours, theirs, shift.steps, steps[earlier])
            found[earlier] = max(found.get(earlier, judged), judged)
        for earlier in self._likeliest_end_to_end(video, telling):
            ours, theirs = (self._pictures(each, steps[earlier]) for each in (video, earlier))
            judged = judge(ours, resampled(theirs, len(ours)), 0, steps[earlier])
            found[earlier] = max(found.get(earlier, judged), judged)
        return {earlier: found[earlier] for earlier in candidates if earlier in found}

    def _common_step(self, video: int, earlier: int) -> float:
        """Return the step, in seconds, in which to compare two videos, or 0 if that would tell nothing."""
        ours, theirs = self._facts.get(video), self._facts.get(earlier)
        if not (ours and theirs):
            return 0
        step = max(ours.step_seconds, theirs.step_seconds)
        return step if min(ours.seconds, theirs.seconds) >= _FEWEST_STEPS * step else 0

    def _likeliest(self, video: int, steps: dict[int, float]) -> Iterator[tuple[Shift, int]]:
        """Yield the candidates that are worth judging, each with its best shift."""
        alike: defaultdict[tuple[float, int], list[int]] = defaultdict(list)
        for earlier, step in steps.items():
            together = int((self._facts[video].seconds + self._facts[earlier].seconds) / step)
            alike[step, 1 << together.bit_length()].append(earlier)
        screened: list[tuple[Shift, int]] = []
        for (step, size), candidates in alike.items():
            moves = coarse_motion(self._pictures(video, step))
            for start in range(0, len(candidates), _SCREENED_AT_ONCE):
                some = candidates[start : start + _SCREENED_AT_ONCE]
                shifts = best_shifts(moves, (self._spectrum(each, step, size) for each in some), size)
                screened += zip(shifts, some, strict=True)
        for rank, (shift, earlier) in enumerate(
            sorted(screened, key=lambda each: -each[0].score)[:_MOST_JUDGED]
        ):
            if rank < _JUDGED or (shift.score >= _LIKELY_SCORE and shift.correlation >= _LIKELY_CORRELATION):
                yield shift, earlier

    def _likeliest_end_to_end(self, video: int, steps: dict[int, float]) -> Iterator[int]:
        """Yield the one candidate that moves most alike when it is stretched to the video's length.

        This finds a copy at another speed, and one whose motion is too slight to show the right shift.
        """
        speeds = {earlier: self._facts[video].seconds / self._facts[earlier].seconds for earlier in steps}
        if near := [earlier for earlier, speed in speeds.items() if max(speed, 1 / speed) <= _FASTEST]:
            yield near[np.vecdot([*map(self._outline, near)], self._outline(video)).argmax()]

    def _pictures(self, video: int, step_seconds: float) -> Steps:
        facts = self._facts[video]
        steps, merged = int(facts.seconds / step_seconds), round(step_seconds / facts.step_seconds)
        return resampled(self._shelf[video][: steps * merged].astype(np.float32), steps)

    def _spectrum(self, video: int, step_seconds: float, size: int) -> Spectrum:
        key = video, step_seconds, size
        return self._shelf.get(
            key, lambda: spectrum(coarse_motion(self._pictures(video, step_seconds)), size)
        )

    def _outline(self, video: int) -> NDArray[np.float32]:
        """Return the coarse motion of the whole video in a fixed number of steps, as one vector."""
        return self._shelf.get(
            (video, "outline"),
            lambda: coarse_motion(resampled(self._shelf[video].astype(np.float32), _OUTLINE_STEPS)).ravel(),
        )
