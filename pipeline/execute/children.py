"""Actors on this machine: child processes, each a fresh interpreter that runs `workers/process.py`.

They talk over inherited connections, so nothing listens on a port. The user's program is neither forked nor
imported again, so a script needs no main guard.
"""

import os
import secrets
import signal
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import Any

import psutil

import faceshard
from faceshard.errors import FaceshardError
from faceshard.pipeline.execute import allowance
from faceshard.pipeline.execute.cards import CARD_BYTES, Gpu
from faceshard.pipeline.execute.pool import ACTOR_BYTES, ActorLostError
from faceshard.workers.inference.link import Address
from faceshard.workers.switches import ONE_THREAD


class _Channel:
    """A connection to a child, with a thread that waits for each answer so that the driver need not."""

    def __init__(self) -> None:
        self._ours, self.theirs = Pipe()
        self._thread = ThreadPoolExecutor(1, "actor")

    def call(self, *request: object) -> Future[Any]:
        return self._thread.submit(self._ask, request)

    def close(self) -> None:
        self._thread.submit(self._ours.close)
        self._thread.shutdown(wait=False)

    def _ask(self, request: object) -> Any:
        try:
            self._ours.send(request)
            result, traceback = self._ours.recv()
        except (EOFError, OSError):
            raise ActorLostError("their processes end without an answer") from None
        if traceback is None:
            return result
        if not isinstance(result, FaceshardError):
            result.add_note(f"In the actor: {traceback}")
        raise result


class Child:
    """One child process. It imports its libraries at once, and then waits for calls."""

    def __init__(self) -> None:
        self._work, self._pulses = _Channel(), _Channel()
        package = Path(faceshard.__file__).absolute().parent
        with self._work.theirs as work, self._pulses.theirs as pulses:
            shared = work.fileno(), pulses.fileno()
            script = package / "workers/process.py", os.getpid(), *shared, package, *sys.path
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", *map(str, script)],
                stdin=subprocess.DEVNULL,
                env={**ONE_THREAD, **os.environ, "ORT_DISABLE_TELEMETRY": "1"},
                pass_fds=shared,
                process_group=0,  # the terminal's Ctrl-C goes to the driver alone
            )

    def call(self, method: str, *arguments: object) -> Future[Any]:
        return (self._pulses if method == "pulse" else self._work).call(method, *arguments)

    def result(self, call: Future[Any]) -> Any:
        return call.result()

    def kill(self) -> None:
        """End the process, with any that it has started."""
        with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group whose members have died
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._work.close()
        self._pulses.close()


class Children:
    """Starts this machine's actors: `count` of them, or else as many as its cores and memory allow."""

    queues = False

    def __init__(self, count: int | None) -> None:
        self._count, self._cores = count, allowance.cores()
        self._room_bytes = allowance.memory_bytes() - psutil.Process().memory_info().rss
        self._spare: list[Child] = []
        self._gpus: list[Gpu] = []
        self._address: Address | None = None
        self.start: tuple[object, ...] = ()  # the job and its models, once they are known

    def start_early(self, count: int) -> None:
        """Start processes before the pool asks for them, so that they import while the driver works."""
        while len(self._spare) < min(count, self.size(ACTOR_BYTES)):
            self._spare.append(Child())

    def use_gpus(self, count: int, files: object) -> None:
        """Take the number of GPUs, and the models for their processes."""
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        names = map(str, range(count)) if visible is None else map(str.strip, visible.split(","))
        self._gpus, self._files = [*map(Gpu, names)][:count], files
        self._address = Address(secrets.token_hex(8), count)
        self._room_bytes -= count * CARD_BYTES

    def size(self, actor_bytes: int) -> int:
        return self._count or max(min(self._cores, self._room_bytes // actor_bytes), 1)

    def launch(self, actor_bytes: int) -> tuple[Child, Future[Any]]:
        child = self._spare.pop(0) if self._spare else Child()
        return child, child.call("start", *self.start, None, self._address)

    def gpus(self) -> list[Gpu]:
        return self._gpus

    def launch_card(self, gpu: Gpu) -> tuple[Child, Future[Any]]:
        child = Child()
        return child, child.call("start_card", self._files, self._address, gpu.name)

    def answers(self, node: str) -> bool:
        return True

    def close(self, keep: int = 0) -> None:
        """End the processes that were started early and never needed."""
        while len(self._spare) > keep:
            self._spare.pop().kill()
