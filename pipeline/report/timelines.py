"""For each video, when each of its tracks is seen, and which of them got the labels."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from faceshard.pipeline.report.crops import Faces
from faceshard.pipeline.report.read import Listing, Rows, flags, spread

STEPS = 300  # along a timeline
_MOST_VIDEOS = 1000
_THUMBNAILS = 4000  # on the whole page
_MOST_LANES, _LEAST_LANES, _MOST_IN_A_LANE = 10, 3, 4
_SIDE = 56


@dataclass
class Lane:
    """A track, or all the `tracks` that have no lane of their own.

    Attributes:
        seen, labelled: stretches, each as its first step and its count of steps.
        thumbnails: frames, with their pictures.
    """

    track: int | None
    tracks: int
    faces: int
    labels: int
    people: list[str]
    seen: list[tuple[int, int]]
    labelled: list[tuple[int, int]]
    rows: list[int]
    thumbnails: list[tuple[int, str]] = field(default_factory=list)


@dataclass(frozen=True)
class Timeline:
    """`source` is its row in `sources`. `covered` is the share of its frames with a face."""

    source: dict[str, Any]
    covered: float
    lanes: list[Lane]


def read_timelines(faces: Faces, sources: pa.Table) -> Listing:
    """Doubtful choices of person first, then unjoined labels, then damaged videos, then by name."""
    videos = np.flatnonzero(flags(pc.and_(pc.is_valid(sources["fps"]), pc.greater(sources["frames"], 0))))
    urgent = (
        pc.equal(sources["status"], "partial"),
        pc.equal(sources["label_status"], "mismatch"),
        pc.is_valid(sources["doubt"]),
    )
    shown = videos[np.lexsort([~flags(each)[videos] for each in urgent])][:_MOST_VIDEOS]
    share = _THUMBNAILS // max(len(shown), 1)
    bounds = np.searchsorted(faces.source[faces.order], [shown, shown + 1]).T
    timelines = [
        _timeline(faces, source, faces.order[start:end], share)
        for source, (start, end) in zip(sources.take(shown).to_pylist(), bounds, strict=True)
    ]
    lanes = [lane for timeline in timelines for lane in timeline.lanes]
    pictures = faces.thumbnails([row for lane in lanes for row in lane.rows], _SIDE, quality=70)
    for lane in lanes:
        lane.thumbnails = [(int(faces.frame[row]), pictures[row]) for row in lane.rows]
    return Listing(timelines, len(videos))


def _timeline(faces: Faces, source: dict[str, Any], rows: Rows, thumbnails: int) -> Timeline:
    if not len(rows):
        return Timeline(source, 0.0, [])
    tracks = np.split(rows, np.flatnonzero(np.diff(faces.track[rows])) + 1)
    chosen = _chosen(faces, tracks, min(max(thumbnails - 1, _LEAST_LANES), _MOST_LANES))
    frames = faces.frame[rows]
    # Numbered pictures may start at any number, and have gaps.
    first = 0 if frames.max() < source["frames"] else int(frames.min())
    span = first, max(source["frames"], int(frames.max()) + 1 - first)
    each = min(max(thumbnails // (len(chosen) + (len(chosen) < len(tracks))), 1), _MOST_IN_A_LANE)
    lanes = [_lane(faces, [tracks[number]], span, each) for number in sorted(chosen)]
    if others := [track for number, track in enumerate(tracks) if number not in chosen]:
        lanes.append(_lane(faces, others, span, each))
    return Timeline(source, len(np.unique(frames)) / source["frames"], lanes)


def _chosen(faces: Faces, tracks: list[Rows], most: int) -> set[int]:
    """The longest, labelled and unlabelled in turn, since each may be the one that was meant."""
    longest = sorted(range(len(tracks)), key=lambda number: -len(tracks[number]))
    turns = {True: 0, False: 1}
    ranks = {}
    for number in longest:
        labelled = bool(faces.labelled[tracks[number]].any())
        ranks[number] = turns[labelled]
        turns[labelled] += 2
    return set(sorted(ranks, key=ranks.__getitem__)[:most])


def _lane(faces: Faces, tracks: list[Rows], span: tuple[int, int], thumbnails: int) -> Lane:
    rows = np.concatenate(tracks)
    labelled = rows[faces.labelled[rows]]
    return Lane(
        int(faces.track[rows[0]]) if len(tracks) == 1 else None,
        len(tracks),
        len(rows),
        len(labelled),
        sorted(pc.unique(faces.person.take(labelled)).drop_null().to_pylist()),
        stretches(faces.frame[rows] - span[0], span[1]),
        stretches(faces.frame[labelled] - span[0], span[1]),
        spread(rows, thumbnails),
    )


def stretches(frames: Rows, length: int) -> list[tuple[int, int]]:
    """The runs of steps that these of `length` frames touch."""
    # As floats, because a number in a picture's name may be a time in nanoseconds.
    scaled = frames.astype(np.float64) * STEPS
    starts = np.minimum(scaled // length, STEPS - 1).astype(np.int64)
    ends = np.clip(-(-(scaled + STEPS) // length), starts + 1, STEPS).astype(np.int64)
    depth = np.cumsum(np.bincount(starts, minlength=STEPS + 1) - np.bincount(ends, minlength=STEPS + 1))
    edges = np.flatnonzero(np.diff(depth > 0, prepend=False)).reshape(-1, 2).tolist()
    return [(start, end - start) for start, end in edges]
