"""Packing sources into tasks of a useful size."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from typing import TypeVar

from faceshard.workers.decode.source import Source
from faceshard.workers.tasks.messages import Extract, Hash, Keep, Measure, Segment, Task

T = TypeVar("T")

_HASH_TASK_BYTES = 2**30
_LONGEST_TASK_SECONDS = 60  # about the most work that a crash undoes, long videos aside
_LEAST_FRAME_SECONDS = 0.003
_TASKS_PER_WORKER = 16  # so that all workers finish at about the same time


def source_cost(source: Source) -> float:
    """Guess a source's seconds on one core from its size, since opening every file would be slow."""
    if source.kind == "video":
        return 0.1 + source.size / 400_000
    return 0.02 * max(len(source.members), 1) + source.size / 20_000_000


def task_cost(task: Task) -> float:
    match task:
        case Extract(segments=()):
            return sum(map(source_cost, task.sources))
        case Segment():
            return source_cost(task.source) / task.of
    return 0.0


def extract_tasks(sources: Sequence[Source], redo: Sequence[Keep], workers: int) -> list[Extract]:
    """Pack the sources into tasks. Neighbours stay together, since they tend to change together."""
    again = [(keep.part, {source: old for old, source in (keep.sources or {}).items()}) for keep in redo]
    total = sum(map(source_cost, chain(sources, *(names for _, names in again))))
    target = min(total / (workers * _TASKS_PER_WORKER), _LONGEST_TASK_SECONDS)
    tasks = [Extract(group) for group in pack(sources, source_cost, target)]
    tasks += [
        Extract(group, stored=Keep(part, {names[source]: source for source in group}))
        for part, names in again
        for group in pack(names, source_cost, target)
    ]
    return tasks


def refill_tasks(keeps: Sequence[Keep], workers: int) -> list[Extract]:
    """Return tasks that compute features from stored crops, the largest first.

    Each task reads its whole part, so a part is divided only to give all workers something to do.
    """
    share = sum(keep.part.bytes for keep in keeps) / (4 * workers - 3)
    tasks = []
    for keep in sorted(keeps, key=lambda each: each.part.bytes, reverse=True):
        names = {source: old for old, source in (keep.sources or {}).items()}
        most = sum(map(source_cost, names)) * share / keep.part.bytes if keep.part.bytes > share else math.inf
        for group in pack(names, source_cost, most):
            tasks.append(Extract(group, stored=Keep(keep.part, {names[source]: source for source in group})))
    return tasks


def measure_tasks(sources: Sequence[Source], workers: int) -> list[Measure]:
    """Return tasks that read the videos' lengths, if there are so few that a late start would matter."""
    videos = [source for source in sources if source.kind == "video"]
    if workers < 2 or not workers < len(videos) <= workers * _TASKS_PER_WORKER:
        return []
    return [Measure(tuple(videos[first::workers])) for first in range(workers)]


def longest_first(tasks: Sequence[Extract], lengths: Mapping[str, int]) -> list[Extract]:
    """Sort the tasks by time, using `lengths` because a long video that compresses well looks short."""

    def seconds(task: Extract) -> float:
        return sum(
            max(source_cost(each), lengths.get(each.name, 0) * _LEAST_FRAME_SECONDS) for each in task.sources
        )

    return sorted(tasks, key=seconds, reverse=True)


def hash_tasks(sources: Sequence[Source]) -> list[Hash]:
    return [Hash(group) for group in pack(sources, lambda source: source.size + 2**16, _HASH_TASK_BYTES)]


def pack(items: Iterable[T], weigh: Callable[[T], float], most: float) -> list[tuple[T, ...]]:
    """Cut the items into consecutive groups, each weighing at most `most` or holding a single item."""
    groups: list[list[T]] = []
    room = -1.0
    for item in items:
        weight = weigh(item)
        if weight > room:
            groups.append([])
            room = most
        groups[-1].append(item)
        room -= weight
    return [tuple(group) for group in groups]
