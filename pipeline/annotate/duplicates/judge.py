"""Judging whether two videos show the same footage, once it is known how they would line up in time."""

import math
from enum import IntEnum
from typing import NamedTuple

import cv2
import numpy as np

from faceshard.pipeline.annotate.duplicates.motion import Steps, aligned, motion, products

# docs/duplicates.md has the measurements behind these numbers.
_COPY, _UNSURE, _UNSURE_BY_CHANCE = 0.8, 0.55, 0.6  # correlations
_BEYOND_CHANCE, _FOR_EACH_SHIFT = 3.0, 0.25  # a Fisher z, and what the logarithm of the shifts adds to it
_SPARE_SHARE, _SPARE_SECONDS = 0.15, 10  # the most that a duplicate may have beyond the kept video
_STRETCH_STEPS, _REGION_CELLS = 8, 4
_DISAGREES = 0.35  # a stretch or a region that moves, and correlates by less, shows something else
_MOVING_STRETCH, _MOVING_REGION = 0.3, 0.02  # mean squared lengths of a step


class Match(IntEnum):
    """What a video is to one that came before it."""

    DIFFERENT = 0
    UNSURE = 1  # they are too still, too short or too loosely alike to tell
    OVERLAPPING = 2  # they share footage, but the later one has more
    COPY = 3


class Judgement(NamedTuple):
    match: Match
    correlation: float


def judge(video: Steps, earlier: Steps, shift: int, step_seconds: float) -> Judgement:
    """Compare step 0 of `video` with step `shift` of `earlier`, and so on for as long as both last."""
    first, end = max(-shift, 0), min(len(video), len(earlier) - shift)
    one, other = map(motion, aligned(video[first:end], earlier[first + shift : end + shift]))
    evidence = math.sqrt(products(one, one).sum() * products(other, other).sum())  # in steps of clear motion
    correlation = float(products(one, other).sum() / (evidence + 1e-6))

    # Chance gives high correlations where there is little motion, or where many shifts have been tried.
    shared = end - first
    shifts = len(video) + len(earlier) - 2 * shared + 1  # those that overlap by at least as much
    needed = _BEYOND_CHANCE + _FOR_EACH_SHIFT * math.log(shifts)
    beyond_chance = correlation >= math.tanh(needed / math.sqrt(evidence + 1e-6))

    def lies_within(steps: int) -> bool:
        return steps - shared <= 1 + min(_SPARE_SHARE * steps, _SPARE_SECONDS / step_seconds)

    if beyond_chance and correlation >= _COPY:
        is_copy = lies_within(len(video)) and not _disagree_somewhere(one, other)
        return Judgement(Match.COPY if is_copy else Match.OVERLAPPING, correlation)
    # With too little motion to rule out chance, a likeness counts only if it lasts through a whole video.
    shorter, longer = sorted((len(video), len(earlier)))
    unsure = (
        (beyond_chance and correlation >= _UNSURE)
        or (lies_within(longer) and correlation >= _UNSURE_BY_CHANCE)
        or (lies_within(shorter) and correlation >= _COPY)
    )
    return Judgement(Match.UNSURE if unsure else Match.DIFFERENT, correlation)


def _disagree_somewhere(one: Steps, other: Steps) -> bool:
    """Return whether a stretch or a region differs, as after a shared intro or beside a shared screen."""
    terms = np.stack([one * one, other * other, one * other], axis=-1)
    ours, theirs, both = cv2.blur(terms.sum(axis=(1, 2)), (1, _STRETCH_STEPS)).T
    mean = (ours + theirs) / 2
    if ((mean > _MOVING_STRETCH) & (both < _DISAGREES * mean)).any():
        return True
    # Both must move in a region, since a logo holds a part of only one of them still.
    ours, theirs, both = cv2.boxFilter(terms.mean(axis=0), -1, (_REGION_CELLS,) * 2, normalize=False).T
    return bool(
        ((np.minimum(ours, theirs) > _MOVING_REGION) & (both < _DISAGREES * np.sqrt(ours * theirs))).any()
    )
