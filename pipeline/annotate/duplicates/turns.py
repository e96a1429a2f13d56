"""Videos take turns, and each is kept unless it is a copy of a reference or of a video that is already kept.

As a result each duplicate directly matches the video that it points to.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from faceshard.pipeline.annotate.duplicates.confirm import Signatures
from faceshard.pipeline.annotate.duplicates.judge import Match
from faceshard.pipeline.annotate.duplicates.search import Rows


class Turn(NamedTuple):
    video: int
    duplicate_of: int | None = None
    similar_to: tuple[int, ...] = ()  # the closest first


def take_turns(candidates: Mapping[int, Rows], signatures: Signatures, references: int) -> Iterator[Turn]:
    """Decide each video that has candidates, in the order of their numbers.

    The numbers below `references` are reference videos. A video's candidates come before it, nearest first.
    """
    kept = np.ones(max(candidates, default=0) + 1, bool)
    for video, earlier in sorted(candidates.items()):
        turn = _against_references(video, earlier[earlier < references].tolist(), signatures)
        turn = turn or _against_kept(
            video, earlier[(earlier >= references) & kept[earlier]].tolist(), signatures
        )
        kept[video] = turn.duplicate_of is None
        yield turn


def _against_references(video: int, references: list[int], signatures: Signatures) -> Turn | None:
    """Leave a video out on any doubt, because no split keeps it apart from a reference."""
    judged = signatures.compare(video, references)
    closest = max(judged, key=judged.__getitem__, default=None)
    return Turn(video, closest) if closest is not None and judged[closest].match else None


def _against_kept(video: int, kept: list[int], signatures: Signatures) -> Turn:
    judged = signatures.compare(video, kept)
    ranked = sorted(judged, key=judged.__getitem__, reverse=True)
    if ranked and judged[ranked[0]].match == Match.COPY:
        return Turn(video, ranked[0])
    # Only the closest of the unsure counts. With all of them, a few doubts would tie a whole studio together.
    unsure = [each for each in ranked if judged[each].match == Match.UNSURE][:1]
    return Turn(video, None, (*(each for each in ranked if judged[each].match == Match.OVERLAPPING), *unsure))
