"""An actor's link to the GPUs of its node, each of which is held by one process (`server.py`).

Every model is also loaded on the actor's CPU, and each call goes to whichever should answer first. The actor
offers a call with the time that its CPU would take. If the card accepts, the pictures follow in shared
memory, which costs one copy where the socket would cost several.
"""

import math
import mmap
import os
import pickle
import socket
import struct
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from io import BufferedRWPair
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:  # the driver must not import the decoder
    from faceshard.workers.decode.picture import Pixels

_LEAST_SECONDS = 0.001  # no card answers sooner
_STAKE = 0.02  # the share of a call's time on the CPU that may be lost in trying a card
_MOST_CREDIT = 4  # in calls. A card that turns slow loses no more than this of what it had gained

Function = Callable[..., Any]  # from pictures of one shape to a sequence of results, one for each
Answer = Callable[[], Any]  # gives the results of a call that was begun. It is asked once at most
BROKEN = OSError, EOFError, pickle.UnpicklingError  # the other end has gone, or is silent


class Kind(NamedTuple):
    """What calls must have in common to share a batch."""

    name: str
    shape: tuple[int, ...]
    options: tuple[tuple[str, object], ...] = ()


@dataclass(frozen=True)
class Address:
    """Where the cards of one run listen on one node."""

    name: str
    cards: int

    def __iter__(self) -> Iterator[str]:
        # Linux keeps such a socket outside the file system, and forgets it when its process ends.
        return (f"\0faceshard-{self.name}-{number}" for number in range(self.cards))


@dataclass
class _Account:
    """What one kind of call takes on this CPU, and what the cards have gained on it."""

    picture_seconds: float = 0.0
    balance: float = 0.0


class Link:
    """Shares functions with the node's cards, which may start late, be busy, hang or die."""

    def __init__(self, address: Address) -> None:
        self._idle: list[tuple[str, list[_Line]]] = [(card, []) for card in address]
        self._turn = os.getpid()
        self._accounts: defaultdict[Kind, _Account] = defaultdict(_Account)
        self.seconds = {"spent": 0.0, "spared": 0.0}  # of this CPU's time

    def shared(self, name: str, local: Function) -> Function:
        """Return a function that gives what `local` gives, from a card whenever that is quicker."""
        return lambda pictures, **options: self.begin(name, local, pictures, **options)()

    def begin(self, name: str, local: Function, pictures: Sequence["Pixels"], **options: object) -> Answer:
        """Offer a call to the cards. The core is free for other work until the answer is asked for."""
        if not len(pictures):
            return partial(local, pictures, **options)
        kind = Kind(name, pictures[0].shape, tuple(options.items()))
        account, began = self._accounts[kind], time.perf_counter()
        expected, from_card = account.picture_seconds * len(pictures), None
        if expected > _LEAST_SECONDS and account.balance >= 0:
            from_card = self._offer(kind, pictures, expected)
            account.balance -= time.perf_counter() - began

        def answer() -> Any:
            began = time.perf_counter()
            if from_card:
                results = from_card()
                spared, now = 0 if results is None else expected, time.perf_counter()
                account.balance = min(account.balance + spared - (now - began), _MOST_CREDIT * expected)
                if results is not None:
                    self.seconds["spared"] += spared
                    return results
                began = now
            results = local(pictures, **options)
            seconds = time.perf_counter() - began
            self.seconds["spent"] += seconds
            account.balance += _STAKE * seconds
            # The time falls at once and rises slowly, since a first call or a busy core only ever adds to it.
            account.picture_seconds = min(seconds / len(pictures), 1.1 * account.picture_seconds or math.inf)
            return results

        return answer

    def insist(self, name: str, pictures: Sequence["Pixels"]) -> Any:
        """Wait for a card's results, however long that takes."""
        while (results := self._offer(Kind(name, pictures[0].shape), pictures, math.inf)()) is None:
            time.sleep(0.1)
        return results

    def close(self) -> None:
        for _, lines in self._idle:
            lines.clear()

    def _offer(self, kind: Kind, pictures: Sequence["Pixels"], cpu_seconds: float) -> Answer:
        """Hand a call to the first card that takes it. The answer is None if none does, or that one fails."""
        for _ in self._idle:
            card, lines = self._idle[self._turn % len(self._idle)]
            with suppress(*BROKEN):
                line = lines.pop() if lines else _Line(card, cpu_seconds)
                if line.offer(kind, pictures, cpu_seconds):
                    return partial(line.answer, lines)
                lines.append(line)
            self._turn += 1
        return lambda: None


class _Line:
    """A connection to a card, which carries one call at a time.

    It is used again only after that call has been answered, so a late answer cannot be taken for another's.
    """

    def __init__(self, card: str, cpu_seconds: float) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._stream = self._socket.makefile("rwb")
        self._memory: bytes | mmap.mmap = b""
        self._wait_at_most(cpu_seconds)
        self._socket.connect(card)
        check_peer(self._socket)

    def offer(self, kind: Kind, pictures: Sequence["Pixels"], cpu_seconds: float) -> bool:
        """Return whether the card takes a call. It may be silent for no longer than the CPU would take."""
        self._wait_at_most(cpu_seconds)
        send(self._stream, (kind, len(pictures), cpu_seconds))
        if is_taken := pickle.load(self._stream):
            self._hand_over(pictures)
        return is_taken

    def answer(self, idle: list["_Line"]) -> Any:
        """Return the card's results and join the `idle` lines, or else return None."""
        with suppress(*BROKEN):
            results = pickle.load(self._stream)
            idle.append(self)
            return results
        return None

    def _wait_at_most(self, seconds: float) -> None:
        self._socket.settimeout(None if math.isinf(seconds) else seconds)

    def _hand_over(self, pictures: Sequence["Pixels"]) -> None:
        """Put the pictures into the memory that the card shares, which is first replaced if too small."""
        shape = len(pictures), *pictures[0].shape
        with ExitStack() as exits:
            descriptors = []
            if len(self._memory) < math.prod(shape):
                descriptors.append(descriptor := os.memfd_create("faceshard-pictures"))
                exits.callback(os.close, descriptor)
                os.ftruncate(descriptor, math.prod(shape))
                self._memory = mmap.mmap(descriptor, 0)
            np.stack(pictures, out=np.ndarray(shape, np.uint8, self._memory))
            socket.send_fds(self._socket, [b"."], descriptors)

    def __del__(self) -> None:
        with suppress(OSError):  # otherwise closing the stream would wait to send what it still holds
            self._socket.shutdown(socket.SHUT_RDWR)
        with self._socket, suppress(OSError):
            self._stream.close()


def send(stream: BufferedRWPair, message: object) -> None:
    pickle.dump(message, stream, pickle.HIGHEST_PROTOCOL)
    stream.flush()


def check_peer(connection: socket.socket) -> None:
    """Refuse another user's process, since pictures of faces and pickles pass both ways."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    if struct.unpack("iII", credentials)[1] != os.geteuid():
        raise PermissionError("the socket belongs to another user")
