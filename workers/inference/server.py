"""The one process that uses a card. It runs batches for all the actors of its node (`link.py`).

A single CUDA context needs no memory for each actor, suits a card in exclusive mode, and lets the pictures
of several actors share a batch. One thread runs the batches, and each connection has a thread of its own.
"""

import math
import mmap
import pickle
import secrets
import socket
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from faceshard.workers.decode.picture import Pixels
from faceshard.workers.features import probe
from faceshard.workers.inference.link import BROKEN, Address, Function, Kind, Link, check_peer, send
from faceshard.workers.inference.models import ModelFiles
from faceshard.workers.inference.runtime import DeviceFullError, Provider, sessions_kept

_WORTH_PLANNING_SECONDS = 2.0  # of the actors' time. Planning a new shape holds the card up for about as long
_IDLE_SECONDS = 60  # after this long without an offer, a shape gives its sessions up to another


@dataclass
class _Plan:
    """What the card knows of one kind of call."""

    offered_seconds: float = 0.0
    last_offer: float = 0.0
    seconds: dict[int, float] = field(default_factory=dict)  # by the size of a batch, once it is planned

    def cost(self, count: int) -> float:
        size = next((size for size in self.seconds if size >= count), max(self.seconds, default=1))
        return self.seconds.get(size, 0.0) * math.ceil(count / size)


@dataclass
class _Batch:
    kind: Kind
    seconds: float
    pictures: Sequence[Pixels] | Pixels = ()  # without any, the kind is to be planned
    calls: list[tuple[slice, Future[Any]]] = field(default_factory=list)


class Server:
    """Runs `functions`, which pad their batches to `sizes`, for at most `most_kinds` shapes at a time."""

    def __init__(
        self, functions: Mapping[str, Function], sizes: Sequence[int], most_kinds: int, address: Address
    ) -> None:
        self._functions, self._sizes, self._most_kinds = functions, sizes, most_kinds
        self._plans: defaultdict[Kind, _Plan] = defaultdict(_Plan)
        self._planned: set[Kind] = set()
        self._waiting: deque[_Batch] = deque()
        self._free_at = 0.0  # when the running batch should end
        self._changed = threading.Condition()
        self._is_open = True
        self._listener = _listener(address)

    @classmethod
    def of(cls, files: ModelFiles, provider: Provider, address: Address) -> "Server":
        functions = {name: getattr(*method) for name, method in files.load(provider).batched().items()}
        sizes = provider.batch_sizes
        return cls(functions, sizes, max(sessions_kept() // len(sizes), 1), address)

    def serve(self) -> None:
        """Run batches until the server is closed, or one of them raises an error."""
        threading.Thread(target=self._accept, daemon=True).start()
        batch = None
        try:
            while batch := self._next():
                if not batch.calls:
                    self._plan(batch.kind)
                    continue
                results = self._run(batch.kind, batch.pictures)
                for part, call in batch.calls:
                    call.set_result(results[part])
        finally:
            self.close()
            for unfinished in filter(None, (*self._waiting, batch)):
                for _, call in unfinished.calls:
                    call.cancel()

    def close(self) -> None:
        with self._changed, self._listener, suppress(OSError):
            self._is_open = False
            self._changed.notify()
            self._listener.shutdown(socket.SHUT_RDWR)

    def _next(self) -> _Batch | None:
        with self._changed:
            self._free_at = 0.0
            self._changed.wait_for(lambda: self._waiting or not self._is_open)
            if not self._is_open:
                return None
            self._free_at = time.perf_counter() + self._waiting[0].seconds
            return self._waiting.popleft()

    def _run(self, kind: Kind, pictures: Sequence[Pixels] | Pixels) -> Any:
        return self._functions[kind.name](pictures, **dict(kind.options))

    def _plan(self, kind: Kind) -> None:
        """Open the sessions for a shape, and time each size of batch on a drawn face."""
        face, seconds = probe.crops(kind.shape[1], kind.shape[0])[0], dict.fromkeys(self._sizes, math.inf)
        for size in 3 * list(self._sizes):
            began = time.perf_counter()
            self._run(kind, [face] * size)
            seconds[size] = min(seconds[size], time.perf_counter() - began)
        with self._changed:
            self._plans[kind].seconds = seconds

    def _accept(self) -> None:
        with suppress(OSError):  # the server was closed
            while True:
                threading.Thread(target=self._talk, args=self._listener.accept()[:1], daemon=True).start()

    def _talk(self, connection: socket.socket) -> None:
        with suppress(*BROKEN, CancelledError), connection, connection.makefile("rwb") as stream:
            check_peer(connection)
            memory = None
            while True:
                kind, count, cpu_seconds = pickle.load(stream)
                with self._changed:
                    is_taken = self._takes(kind, count, cpu_seconds)
                send(stream, is_taken)
                if is_taken:
                    memory = _shared_memory(connection, memory)
                    pictures = np.ndarray((count, *kind.shape), np.uint8, memory)
                    send(stream, self._queued(kind, pictures).result())

    def _takes(self, kind: Kind, count: int, cpu_seconds: float) -> bool:
        """Return whether a call is better run here than on the CPU of the actor that offers it."""
        if not self._is_open or kind.name not in self._functions:
            return False
        if math.isinf(cpu_seconds):
            return True
        plan, now = self._plans[kind], time.perf_counter()
        plan.offered_seconds, plan.last_offer = plan.offered_seconds + cpu_seconds, now
        if not plan.seconds:
            if plan.offered_seconds >= _WORTH_PLANNING_SECONDS and kind not in self._planned:
                self._make_plan(kind, now)
            return False
        joined, wait = self._joinable(kind, count), max(self._free_at - now, 0)
        for batch in self._waiting:
            if batch is joined:
                break
            wait += batch.seconds
        wait += plan.cost(count + (len(joined.pictures) if joined else 0))
        # If every call that gains anything were taken, the queue would grow until none did, and the cores
        # would idle. This bound lets a queue form only for calls that gain much.
        return wait < math.sqrt(cpu_seconds * plan.cost(count))

    def _make_plan(self, kind: Kind, now: float) -> None:
        """Queue the planning of a kind, unless its sessions would push out others that are in use."""
        if len(self._planned) >= self._most_kinds:
            oldest = min(self._planned, key=lambda each: self._plans[each].last_offer)
            if now - self._plans[oldest].last_offer < _IDLE_SECONDS:
                return
            self._planned.remove(oldest)
            del self._plans[oldest]
        self._planned.add(kind)
        self._waiting.append(_Batch(kind, math.inf))
        self._changed.notify()

    def _joinable(self, kind: Kind, count: int) -> _Batch | None:
        """Return a waiting batch that has room for more pictures, if one batch costs less than two."""
        cost = self._plans[kind].cost
        for batch in self._waiting:
            total = len(batch.pictures) + count
            fits = batch.kind == kind and count < total <= self._sizes[-1]
            if fits and cost(total) <= batch.seconds + cost(count):
                return batch
        return None

    def _queued(self, kind: Kind, pictures: Pixels) -> Future[Any]:
        call: Future[Any] = Future()
        with self._changed:
            if not self._is_open:
                raise CancelledError
            if (batch := self._joinable(kind, len(pictures))) is None:
                self._waiting.append(batch := _Batch(kind, 0.0))
            batch.calls.append((slice(len(batch.pictures), len(batch.pictures) + len(pictures)), call))
            # A call that has a batch to itself is run where it lies, without a copy.
            batch.pictures = [*batch.pictures, *pictures] if len(batch.pictures) else pictures
            batch.seconds = self._plans[kind].cost(len(batch.pictures))
            self._changed.notify()
        return call


@contextmanager
def on_a_thread(files: ModelFiles, provider: Provider, report: Callable[[str], None]) -> Iterator[Link]:
    """Serve this process alone. When the block ends, an error is raised, or a full card is reported."""
    address = Address(secrets.token_hex(8), 1)
    server = Server.of(files, provider, address)
    with ThreadPoolExecutor(1, "card") as thread, closing(server), closing(Link(address)) as link:
        served = thread.submit(server.serve)
        yield link
    try:
        served.result()
    except DeviceFullError as error:  # the CPU has done the rest
        report(str(error))


def _shared_memory(connection: socket.socket, known: mmap.mmap | None) -> mmap.mmap | None:
    """Wait for an actor's pictures, and return the memory that holds them."""
    word, descriptors, *_ = socket.recv_fds(connection, 1, 1)
    if not word:
        raise EOFError
    for descriptor in descriptors:
        with open(descriptor, "rb"):
            return mmap.mmap(descriptor, 0)
    return known


def _listener(address: Address) -> socket.socket:
    """Listen at the first of the node's addresses that no other card has."""
    *others, last = address
    for each in others:
        with suppress(OSError):
            return socket.create_server(each, family=socket.AF_UNIX)
    return socket.create_server(last, family=socket.AF_UNIX)
