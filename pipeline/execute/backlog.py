"""The tasks still to do, and what happens when one ends or its actor dies."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise

from faceshard.errors import FaceshardError
from faceshard.pipeline.execute.packing import task_cost
from faceshard.store import layout
from faceshard.store.manifest import Part
from faceshard.workers.decode.source import Source
from faceshard.workers.people.search import Neighbours, Search
from faceshard.workers.shards.rows import SourceStatus
from faceshard.workers.shards.writer import write_receipt
from faceshard.workers.tasks.messages import (
    Annotate,
    Embed,
    Embedded,
    Extract,
    Hash,
    Job,
    Measure,
    Outcome,
    Repack,
    Segment,
    SegmentResult,
    Task,
)


class Backlog:
    """Hands out tasks, and gathers what they give. In the end, `parts` hold every source of the tasks."""

    def __init__(self, job: Job, tasks: Iterable[Task]) -> None:
        self._job = job
        self._waiting: deque[Task] = deque(tasks)
        self._running = 0
        self._deaths: Counter[object] = Counter()
        self._segments: defaultdict[str, dict[int, SegmentResult]] = defaultdict(dict)
        self._given_up: set[str] = set()
        self.parts: list[Part] = []
        self.hashes: dict[str, str] = {}
        self.lengths: dict[str, int] = {}
        self.embedded: dict[str, Embedded] = {}
        self.neighbours: dict[Task, Neighbours] = {}
        self.frames = 0
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self.network_seconds: Counter[str] = Counter()
        self.total_cost = self.waiting_cost = sum(map(task_cost, self._waiting))

    def __len__(self) -> int:
        return len(self._waiting) + self._running

    def take(self) -> Task | None:
        if not self._waiting:
            return None
        self._running += 1
        task = self._waiting.popleft()
        self.waiting_cost -= task_cost(task)
        return task

    def finish(self, task: Task, outcome: Outcome) -> None:
        self._running -= 1
        self.frames += outcome.frames
        self.hashes |= outcome.hashes
        self.lengths |= outcome.lengths
        self.embedded |= outcome.embedded
        if outcome.neighbours:
            self.neighbours[task] = outcome.neighbours
        for stage, seconds in outcome.seconds.items():
            self.seconds[stage] += seconds
        self.network_seconds.update(outcome.network_seconds)
        if outcome.part:
            self.parts.append(outcome.part)
        if isinstance(task, Annotate) and outcome.part:  # otherwise a first build would need twice its size
            replaced = {shard.key for shard in {*task.part.shards} - {*outcome.part.shards}}
            self._job.store.delete(key for key in replaced if layout.written_for(self._job.version, key))
        self._next(outcome.more)
        if isinstance(task, Segment) and outcome.segment:
            self._collect(task, outcome.segment)

    def lose(self, task: Task, cause: str, position: int, *, with_its_node: bool = False) -> None:
        """Requeue a task whose actor died, split so as to isolate the source at `position`, if to blame."""
        self._running -= 1
        if isinstance(task, Hash | Measure):
            return  # they are extracted all the same, and there the culprit is found
        if isinstance(task, Embed):  # one that kills its actor alone is left without features
            self._next([Embed((source,)) for source in task.sources] if len(task.sources) > 1 else [])
            return
        if isinstance(task, Extract) and len(task.sources) > 1:
            sources = task.sources
            middle = (position + 1 + len(sources)) // 2
            bounds = (0, position, position + 1, middle, len(sources))
            self._next([replace(task, sources=sources[a:b]) for a, b in pairwise(bounds) if a < b])
            return
        source, key = _suspect(task)
        # A node's death is seldom the source's fault, but one that kills nodes must not go round forever.
        self._deaths[key] += 1 if with_its_node else 3
        if self._deaths[key] < 6:
            self._next([task])
        elif source is None:
            work = "Comparing people" if isinstance(task, Search) else "Rewriting shards"
            raise FaceshardError(f"{work} failed: {cause}.")
        else:
            self._give_up(source, cause if with_its_node else f"{cause}, twice")

    def has_killed(self, task: Task) -> bool:
        """Return whether an actor has died under this task, so that one more death could fail a source."""
        return isinstance(task, Extract | Segment) and _suspect(task)[1] in self._deaths

    def _next(self, tasks: Sequence[Task]) -> None:
        self._waiting.extendleft(reversed(tasks))
        self.waiting_cost += sum(map(task_cost, tasks))

    def _collect(self, task: Segment, result: SegmentResult) -> None:
        results = self._segments[task.source.name]
        results[task.number] = result
        if len(results) < task.of:
            return
        ordered = tuple(results[number] for number in range(task.of))
        exact = all(each.part for each in ordered) and all(
            a.following == b.opening for a, b in pairwise(ordered)
        )
        self._next([replace(task.whole, segments=ordered) if exact else task.whole])

    def _give_up(self, source: Source, cause: str) -> None:
        if source.name in self._given_up:  # another of its segments came first
            return
        self._given_up.add(source.name)
        job = self._job
        with job.writer() as writer:
            SourceStatus(source).failed(cause, may_pass=True).write(writer)
            self.parts.append(writer.finish())
        write_receipt(job.store, job.version, self.parts[-1])


def _suspect(task: Extract | Segment | Repack | Annotate | Search) -> tuple[Source | None, object]:
    """Return the source that a task's deaths are held against, and the key that they are counted under."""
    if isinstance(task, Repack | Annotate | Search):
        return None, id(task)
    source = task.sources[0] if isinstance(task, Extract) else task.source
    return source, (source.name, getattr(task, "number", None))
