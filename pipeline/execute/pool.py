"""A pool of actors that hands out tasks, watches their progress and replaces actors that die.

The actors are child processes (`children.py`) or Ray's (`cluster.py`).
"""

import secrets
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from typing import Any, Protocol

from faceshard.errors import FaceshardError, FeatureError
from faceshard.pipeline.cli.terminal import say
from faceshard.pipeline.execute.backlog import Backlog
from faceshard.pipeline.execute.progress import Progress
from faceshard.store import layout
from faceshard.workers.tasks.messages import Job, Pulse, Task
from faceshard.workers.tasks.meter import USERS_STAGE

ACTOR_BYTES = 640 * 2**20  # what an actor takes for 1080p, with some to spare and without its models
_PULSE_SECONDS = 0.5
START_SECONDS = 600  # long enough for an autoscaler to bring up a node
_FAILED_STARTS = 3


class ActorLostError(Exception):
    """A call got no answer because its actor died. The message says what is known of the death."""


class Handle(Protocol):
    """The driver's end of one actor."""

    def call(self, method: str, *arguments: object) -> Future[Any]:
        """Call a method of `Actor`."""

    def result(self, call: Future[Any]) -> Any:
        """Return what a finished call returned, or raise its error or an `ActorLostError`."""

    def kill(self) -> None: ...


class Transport(Protocol):
    """The place where actors run."""

    queues: bool  # whether an actor may have to wait for room

    def size(self, actor_bytes: int) -> int:
        """Return how many actors there should be now, if each takes so much memory."""

    def launch(self, actor_bytes: int) -> tuple[Handle, Future[Any]]:
        """Create an actor. Return it with its call of `start`, which gives its node if there are several."""

    def answers(self, node: str) -> bool:
        """Return whether a node is still alive."""


@dataclass(frozen=True)
class Limits:
    """An actor is killed if it makes no progress for this long, or takes more than this much memory."""

    stall_seconds: float
    memory_bytes: float
    usual_bytes: int  # what an actor is expected to take


@dataclass(eq=False)
class _Slot:
    """The pool's record of one actor."""

    actor: Handle
    call: Future[Any] | None  # the call that it must answer before it gets a task, or None while it is idle
    failed_starts: int  # how many there had been when it was launched
    started: bool = False
    node: str | None = None
    task: Task | None = None
    flag: str | None = None  # a key that exists while the task is in the user's code
    pulse: Pulse = field(default_factory=Pulse)
    pulse_call: Future[Any] | None = None
    pulse_asked: float = 0.0
    watched: float = 0.0
    idle_seconds: float = 0.0
    peak_bytes: int = 0
    removed: bool = False


class Pool:
    """The actors of one run. `tend` is called again and again while they work."""

    def __init__(self, transport: Transport, job: Job, limits: Limits, tend: Callable[[], None]) -> None:
        self._transport, self._job, self._limits, self._tend = transport, job, limits, tend
        self._slots: list[_Slot] = []
        self._failed_starts = 0
        self.most_actors = 0
        self.peak_memory_bytes = 0

    def run(self, backlog: Backlog, progress: Progress) -> None:
        """Hand out the backlog's tasks until none is left."""
        staffed = time.monotonic()
        while backlog:
            self._tend()
            self._resize(len(backlog))
            self._hand_out(backlog)
            started = sum(slot.started for slot in self._slots)
            self.most_actors = max(self.most_actors, started)
            if started:
                staffed = time.monotonic()
                progress.show([(slot.task, slot.pulse) for slot in self._slots if slot.task])
            elif time.monotonic() - staffed > START_SECONDS:
                raise FaceshardError(
                    f"No actor could start in {START_SECONDS} s. On a cluster, see `ray status`."
                )
            calls = [call for slot in self._slots for call in (slot.call, slot.pulse_call) if call]
            wait(calls, _PULSE_SECONDS / 2, FIRST_COMPLETED)
            for slot in list(self._slots):
                if slot.removed:
                    continue  # the actor was removed together with its node
                if slot.call and slot.call.done():
                    self._collect(slot, slot.call, backlog)
                elif slot.task:
                    self._watch(slot, backlog)

    def close(self) -> None:
        for slot in list(self._slots):
            self._remove(slot)

    def _resize(self, tasks: int) -> None:
        # Actors that still wait for room would keep the autoscaler adding nodes.
        waiting = [slot for slot in self._slots if self._transport.queues and not slot.started]
        for slot in waiting if len(self._slots) - len(waiting) >= tasks else ():
            self._remove(slot)
        peaks = [slot.peak_bytes for slot in self._slots if slot.peak_bytes]
        actor_bytes = max(sum(peaks) // max(len(peaks), 1), self._limits.usual_bytes)
        size = self._transport.size(actor_bytes)
        # Large frames or models can take more than was expected, and the system would kill actors for it.
        if sum(slot.started for slot in self._slots) > size:
            if idle := [slot for slot in self._slots if slot.call is None]:
                self._remove(max(idle, key=lambda slot: slot.peak_bytes))
            return
        for _ in range(min(size, tasks) - len(self._slots)):
            self._slots.append(_Slot(*self._transport.launch(actor_bytes), self._failed_starts))

    def _hand_out(self, backlog: Backlog) -> None:
        for slot in self._slots:
            if slot.call is None and (task := backlog.take()):
                # A pulse is too old to tell where an actor crashed. So before a source can be blamed, its
                # last try keeps a flag in the store, which outlives the actor.
                is_suspect = backlog.has_killed(task)
                slot.flag = f"{layout.SCRATCH}/flag-{secrets.token_hex(8)}" if is_suspect else None
                slot.task, slot.call = task, slot.actor.call("run", task, slot.flag)
                slot.watched = slot.pulse_asked = time.monotonic()
                slot.idle_seconds = 0.0

    def _collect(self, slot: _Slot, call: Future[Any], backlog: Backlog) -> None:
        """Take the result of an actor's finished call, or deal with its failure."""
        task = slot.task
        try:
            outcome = slot.actor.result(call)
        except MemoryError:
            self._lose(slot, "it ran its actor out of memory", backlog)
        except ActorLostError as error:
            self._lose(slot, "it crashed its actor" if task else str(error), backlog)
        else:
            slot.call = slot.task = slot.pulse_call = None
            slot.pulse = Pulse()
            if task:
                backlog.finish(task, outcome)
                slot.peak_bytes = outcome.memory_bytes
                self.peak_memory_bytes = max(self.peak_memory_bytes, outcome.memory_bytes)
            elif not slot.started:
                slot.started, slot.node, self._failed_starts = True, outcome, 0

    def _watch(self, slot: _Slot, backlog: Backlog) -> None:
        """Ask a busy actor for its pulse, and give it up if it has passed one of the limits."""
        now = time.monotonic()
        # Time in which the driver itself stood still, as after Ctrl-Z, is not held against an actor.
        slot.idle_seconds += min(now - slot.watched, 2 * _PULSE_SECONDS)
        slot.watched = now
        if slot.pulse_call and slot.pulse_call.done():
            call, slot.pulse_call = slot.pulse_call, None
            if call.exception():
                return  # the task's own call will report the failure
            if call.result().ticks != slot.pulse.ticks:
                slot.idle_seconds = 0.0
            slot.pulse = call.result()
            slot.peak_bytes = max(slot.peak_bytes, slot.pulse.memory_bytes)
        elif slot.pulse_call is None and now - slot.pulse_asked >= _PULSE_SECONDS:
            slot.pulse_call, slot.pulse_asked = slot.actor.call("pulse"), now

        limits = self._limits
        if slot.pulse.memory_bytes > limits.memory_bytes:
            cause = f"it took more than {limits.memory_bytes / 2**30:g} GiB of memory"
        elif slot.idle_seconds > limits.stall_seconds:
            cause = f"it made no progress for {limits.stall_seconds:g} s"
        else:
            return
        # An actor that has stopped answering may have left the stage of its last pulse.
        if slot.pulse.stage == USERS_STAGE and now - slot.pulse_asked < 2 * _PULSE_SECONDS:
            raise self._feature_error(cause)
        self._lose(slot, cause, backlog)

    def _lose(self, slot: _Slot, cause: str, backlog: Backlog) -> None:
        """Remove an actor, or all those of its node if that died, and return their tasks to the backlog."""
        # Actors often die together, and a task that went from one to the next would be blamed for them.
        for idle in (each for each in self._slots if each.call is None):
            idle.call = idle.actor.call("pulse")
        if slot.node and not self._transport.answers(slot.node):
            say("A node was lost. Its work goes to the others.")
            for neighbour in [each for each in self._slots if each.node == slot.node]:
                self._remove(neighbour)
                if neighbour.task:
                    position = neighbour.pulse.position
                    backlog.lose(neighbour.task, "nodes died under it", position, with_its_node=True)
            return
        self._remove(slot)
        if slot.task:
            if slot.flag and self._is_stored(slot.flag):
                raise self._feature_error(cause)
            backlog.lose(slot.task, cause, slot.pulse.position)
            return
        # Actors that were launched together count once, because one node's death ends all that start on it.
        self._failed_starts = max(self._failed_starts, slot.failed_starts + 1)
        if self._failed_starts >= _FAILED_STARTS and not any(other.started for other in self._slots):
            raise FaceshardError(f"Actors die before they start: {cause}")

    def _is_stored(self, key: str) -> bool:
        try:
            self._job.store.read(key)
        except FileNotFoundError:
            return False
        return True

    def _feature_error(self, cause: str) -> FeatureError:
        names = " or ".join(f"features.{name}" for name in self._job.recipe.crop_features)
        return FeatureError(
            f"The model of {names} stopped the run: {cause}. No source is to blame. "
            "Raise --stall-timeout for a slow model, or --actor-memory for a large one."
        )

    def _remove(self, slot: _Slot) -> None:
        slot.actor.kill()
        slot.removed = True
        self._slots.remove(slot)
