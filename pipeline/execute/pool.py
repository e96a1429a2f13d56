"""A pool of Ray actors that hands out tasks, watches their progress and replaces actors that die."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.exceptions import OutOfMemoryError, RayActorError, RayError, RayTaskError

from faceshard.errors import FaceshardError
from faceshard.pipeline.cli.terminal import say
from faceshard.pipeline.execute import cluster
from faceshard.pipeline.execute.backlog import Backlog
from faceshard.pipeline.execute.progress import Progress
from faceshard.workers.actor import launch
from faceshard.workers.tasks.messages import Pulse, Task

_PULSE_SECONDS = 0.5
_START_SECONDS = 600  # long enough for an autoscaler to bring up a node
_FAILED_STARTS = 3


@dataclass(frozen=True)
class Limits:
    """An actor is killed if it makes no progress for this long, or takes more than this much memory."""

    stall_seconds: float
    memory_bytes: int


@dataclass(eq=False)
class _Slot:
    """The pool's record of one actor."""

    actor: Any
    call: Any  # the pending call of `start` or `run`, or None while the actor is idle
    node: str | None = None  # known once the actor has started
    task: Task | None = None
    pulse: Pulse = field(default_factory=Pulse)
    pulse_call: Any = None
    pulse_asked: float = 0.0
    watched: float = 0.0
    idle_seconds: float = 0.0
    removed: bool = False


class Pool:
    """The actors of one run.

    Args:
        start: the arguments of `Actor.start`.
        size: returns how many actors there should be. It is called repeatedly, because a cluster can change.
        gpu_share: the share of one GPU that each actor reserves.
    """

    def __init__(
        self, start: tuple[Any, ...], size: Callable[[], int], gpu_share: float, limits: Limits
    ) -> None:
        self._start = [ray.put(argument) for argument in start]
        self._size, self._gpu_share, self._limits = size, gpu_share, limits
        self._slots: list[_Slot] = []
        self._failed_starts = 0
        self.most_actors = 0
        self.peak_memory_bytes = 0

    def run(self, backlog: Backlog, progress: Progress) -> None:
        """Hand out the backlog's tasks until none is left."""
        staffed = time.monotonic()
        while backlog:
            self._resize(len(backlog))
            self._hand_out(backlog)
            calls = [call for slot in self._slots for call in (slot.call, slot.pulse_call) if call]
            ray.wait(calls, timeout=_PULSE_SECONDS / 2)
            done = set(ray.wait(calls, num_returns=len(calls), timeout=0)[0]) if calls else set()
            for slot in list(self._slots):
                if slot.removed:
                    continue  # the actor was removed together with its node
                if slot.call in done:
                    self._collect(slot, backlog)
                elif slot.task:
                    self._watch(slot, slot.pulse_call in done, backlog)
            started = sum(bool(slot.node) for slot in self._slots)
            self.most_actors = max(self.most_actors, started)
            if started:
                staffed = time.monotonic()
                progress.show(backlog, [(slot.task, slot.pulse) for slot in self._slots if slot.task])
            elif time.monotonic() - staffed > _START_SECONDS:
                raise FaceshardError(
                    f"No actor could start in {_START_SECONDS} s. See what is free with `ray status`."
                )

    def close(self) -> None:
        for slot in list(self._slots):
            self._remove(slot)

    def _resize(self, tasks: int) -> None:
        # Actors that still wait for room would keep the autoscaler adding nodes.
        waiting = [slot for slot in self._slots if not slot.node]
        for slot in waiting if len(self._slots) - len(waiting) >= tasks else ():
            self._remove(slot)
        for _ in range(min(self._size(), tasks) - len(self._slots)):
            actor = launch(self._gpu_share)
            self._slots.append(_Slot(actor, actor.start.remote(*self._start)))

    def _hand_out(self, backlog: Backlog) -> None:
        for slot in self._slots:
            if slot.call is None and (task := backlog.take()):
                slot.task, slot.call = task, slot.actor.run.remote(task)
                slot.watched = slot.pulse_asked = time.monotonic()
                slot.idle_seconds = 0.0

    def _collect(self, slot: _Slot, backlog: Backlog) -> None:
        """Take the result of an actor's finished call, or deal with its failure."""
        call, task = slot.call, slot.task
        try:
            outcome = ray.get(call)
        except RayTaskError as error:
            if isinstance(error.cause, FaceshardError):
                raise error.cause from None
            if task is None:
                raise cluster.start_error(error, str(error.ip)) from None
            if not isinstance(error.cause, MemoryError):
                raise
            self._lose(slot, "it ran its actor out of memory", backlog)
        except OutOfMemoryError:
            self._lose(slot, "it ran its actor out of memory", backlog)
        except RayActorError as error:
            self._lose(slot, "it crashed its actor" if task else str(error), backlog)
        else:
            slot.call = slot.task = slot.pulse_call = None
            slot.pulse = Pulse()
            if task:
                backlog.finish(task, outcome)
                self.peak_memory_bytes = max(self.peak_memory_bytes, outcome.memory_bytes)
            else:
                slot.node, self._failed_starts = outcome, 0

    def _watch(self, slot: _Slot, answered: bool, backlog: Backlog) -> None:
        """Ask a busy actor for its pulse, and give it up if it has passed one of the limits."""
        now = time.monotonic()
        # Time in which the driver itself stood still, as after Ctrl-Z, is not held against an actor.
        slot.idle_seconds += min(now - slot.watched, 2 * _PULSE_SECONDS)
        slot.watched = now
        if answered:
            call, slot.pulse_call = slot.pulse_call, None
            try:
                pulse = ray.get(call)
            except RayError:
                return  # the task's own call will report the failure
            if pulse.ticks != slot.pulse.ticks:
                slot.idle_seconds = 0.0
            slot.pulse = pulse
        elif slot.pulse_call is None and now - slot.pulse_asked >= _PULSE_SECONDS:
            slot.pulse_call, slot.pulse_asked = slot.actor.pulse.remote(), now

        limits = self._limits
        if slot.pulse.memory_bytes > limits.memory_bytes:
            self._lose(slot, f"it took more than {limits.memory_bytes / 2**30:g} GiB of memory", backlog)
        elif slot.idle_seconds > limits.stall_seconds:
            self._lose(slot, f"it made no progress for {limits.stall_seconds:g} s", backlog)

    def _lose(self, slot: _Slot, cause: str, backlog: Backlog) -> None:
        """Remove an actor, or all those of its node if that died, and return their tasks to the backlog."""
        if slot.node and not cluster.answers(slot.node):
            say("A node was lost. Its work goes to the others.")
            for neighbour in [each for each in self._slots if each.node == slot.node]:
                self._remove(neighbour)
                if neighbour.task:
                    position = neighbour.pulse.position
                    backlog.lose(neighbour.task, "nodes died under it", position, with_its_node=True)
            return
        self._remove(slot)
        if slot.task:
            backlog.lose(slot.task, cause, slot.pulse.position)
            return
        self._failed_starts += 1
        if self._failed_starts >= _FAILED_STARTS and not any(other.node for other in self._slots):
            raise FaceshardError(f"Actors die before they start: {cause}")

    def _remove(self, slot: _Slot) -> None:
        ray.kill(slot.actor)
        slot.removed = True
        self._slots.remove(slot)
