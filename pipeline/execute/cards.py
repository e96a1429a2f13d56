"""Keeping a process on each GPU of a run, and deciding what follows when one fails.

The actors find these processes by themselves, and work on their CPUs meanwhile (`workers/inference/link.py`).
"""

import time
from collections import Counter
from collections.abc import Collection
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from faceshard.errors import FaceshardError
from faceshard.pipeline.cli.terminal import say
from faceshard.pipeline.execute.pool import START_SECONDS, ActorLostError, Handle

CARD_BYTES = 2 * 2**30  # of the machine's own memory, for a process with CUDA's libraries
_MOST_DEATHS = 3


class Gpu(NamedTuple):
    name: str  # for messages. On one machine, it is as in CUDA_VISIBLE_DEVICES
    node: str = ""


class GpuTransport(Protocol):
    def gpus(self) -> Collection[Gpu]:
        """Return the GPUs that there are now."""

    def launch_card(self, gpu: Gpu) -> tuple[Handle, Future[Any]]:
        """Create a process for a GPU, and return it with its call of `Actor.start_card`."""

    def answers(self, node: str) -> bool: ...


@dataclass
class _Card:
    process: Handle
    call: Future[Any]


def refuse_or_pass_over(cause: str, *, required: bool) -> None:
    if required:
        raise FaceshardError(f"--device cuda cannot be used: {cause.rstrip('.')}.")
    say(f"A GPU is present but unusable: {cause}")


class Cards:
    """The processes on the GPUs. If these are `required`, one that cannot be used ends the run."""

    def __init__(self, transport: GpuTransport, *, required: bool) -> None:
        self._transport, self._required = transport, required
        self._cards: dict[Gpu, _Card] = {}
        self._deaths: Counter[Gpu] = Counter()
        self._causes: set[str] = set()
        self.any_worked = False

    def begin(self) -> None:
        """Start the processes. If a GPU is required, wait until one works."""
        deadline = time.monotonic() + START_SECONDS
        self.tend()
        while self._required and not self.any_worked:
            if time.monotonic() > deadline:
                refuse_or_pass_over(f"no GPU was ready within {START_SECONDS} s", required=True)
            wait([card.call for card in self._cards.values()], 1, FIRST_COMPLETED)
            self.tend()

    def tend(self) -> None:
        """Follow up the processes' answers, and start one for each GPU that has none."""
        gpus = self._transport.gpus()
        for gpu, card in list(self._cards.items()):
            if gpu not in gpus:
                self._cards.pop(gpu).process.kill()
            elif card.call.done():
                self._collect(gpu, card)
        for gpu in gpus:
            if gpu not in self._cards and self._deaths[gpu] < _MOST_DEATHS:
                self._cards[gpu] = _Card(*self._transport.launch_card(gpu))

    def close(self) -> None:
        for card in self._cards.values():
            card.process.kill()
        if self._cards and not self.any_worked and not self._causes and not self._required:
            say("The work ended before a GPU was ready.")
        self._cards.clear()

    def _collect(self, gpu: Gpu, card: _Card) -> None:
        """Take the answer of a process. An error in the midst of its work ends the run."""
        try:
            cause, has_work = card.process.result(card.call)
        except (ActorLostError, MemoryError):
            self._cards.pop(gpu).process.kill()
            self._deaths[gpu] += 1
            if self._deaths[gpu] == _MOST_DEATHS and self._transport.answers(gpu.node):
                self._report(gpu, f"its process died {_MOST_DEATHS} times")
            return
        if cause:
            self._report(gpu, cause)
        if has_work:
            card.call = card.process.call("serve")
            self.any_worked |= not cause
        else:
            self._cards.pop(gpu).process.kill()
            self._deaths[gpu] = _MOST_DEATHS

    def _report(self, gpu: Gpu, cause: str) -> None:
        if cause not in self._causes:  # a hundred nodes may have the same
            self._causes.add(cause)
            refuse_or_pass_over(f"{cause.rstrip('.')} (GPU {gpu.name})", required=self._required)
