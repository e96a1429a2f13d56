"""Choosing where tasks run, and on which device. Actors start only when there is work for them."""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Literal

from faceshard.pipeline.cli.terminal import say
from faceshard.pipeline.execute import allowance
from faceshard.pipeline.execute.backlog import Backlog
from faceshard.pipeline.execute.cards import Cards, GpuTransport, refuse_or_pass_over
from faceshard.pipeline.execute.children import Children
from faceshard.pipeline.execute.connect import cluster_address, connect, running_ray
from faceshard.pipeline.execute.pool import ACTOR_BYTES, Limits, Pool, Transport
from faceshard.pipeline.execute.progress import Progress
from faceshard.workers.decode.source import Source
from faceshard.workers.tasks.messages import Annotate, Embed, Extract, Hash, Job, Repack, Task

if TYPE_CHECKING:
    from faceshard.pipeline.execute.cluster import RayActors
    from faceshard.workers.inference.models import ModelFiles, Models

Device = Literal["auto", "cpu", "cuda"]
_LIGHT_BYTES = 2**30  # copied or hashed here sooner than actors would start
_BYTES_PER_ACTOR = 2**22  # a larger video may be split among several


@dataclass(frozen=True)
class RunOptions:
    """Where and how the job runs. No option changes a row, except by a GPU's rounding."""

    workers: int | None = None  # None gives as many as cores and memory allow, and 0 uses this process
    device: Device = "auto"
    address: str | None = None
    stall_seconds: float = 120.0
    actor_memory_gib: float = 8.0


class Executor:
    """Runs tasks in actors or in this process. `fetch` gets the weights when a task first needs them."""

    def __init__(
        self, options: RunOptions, fetch: Callable[[], "ModelFiles"], samples: Callable[[], tuple[str, ...]]
    ) -> None:
        """`samples` gives source files that every node must be able to read."""
        self._options, self._fetch, self._samples = options, fetch, samples
        self._address = None if options.workers == 0 else cluster_address(options.address)
        self._exits = ExitStack()
        self._children = Children(options.workers)
        self._exits.callback(self._children.close)
        self._pool: Pool | None = None
        self._files: ModelFiles | None = None
        self._cards: Cards | None = None
        self._device: str | None = None
        self._fitting: Callable[[], int] = lambda: 1
        self._network_seconds: Counter[str] = Counter()
        self.startup_seconds = 0.0

    def __enter__(self) -> "Executor":
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    @property
    def actors(self) -> int:
        return self._pool.most_actors if self._pool else 0

    @property
    def actor_memory_bytes(self) -> int:
        return self._pool.peak_memory_bytes if self._pool else 0

    @property
    def device(self) -> str | None:
        """The record's word for where the models ran, if any were needed."""
        return "cuda" if self._cards and self._cards.any_worked else self._device

    @property
    def gpu_share(self) -> float | None:
        """The share of the networks' work, by its time on a CPU, that cards took from their nodes' actors."""
        seconds = self._network_seconds
        return seconds["spared"] / seconds.total() if self.device == "cuda" and seconds.total() else None

    def expect(self, sources: Collection[Source]) -> None:
        """Start child processes for sources that are sure to be read, before the weights are fetched."""
        if self._options.workers != 0 and not self._address and not self._pool:
            size = sum(source.size for source in sources)
            self._children.start_early(max(len(sources), size // _BYTES_PER_ACTOR, 1))

    def prepare(self) -> "ModelFiles":
        """Fetch the weights and, on one machine, try its GPUs."""
        if self._files is not None:
            return self._files
        from faceshard.workers.inference import device

        self._files = files = self._fetch()
        self._device, wanted = "cpu", self._options.device if files else "cpu"
        if wanted != "cpu" and self._address:
            return files
        if wanted == "cuda" or (wanted == "auto" and device.gpu_is_present()):
            # The user's code may bring a CUDA of its own. A driver that has actors must not touch the card.
            if self._options.workers != 0 and (device.runtime_has_cuda() or files.has_code):
                self._children.use_gpus(max(device.gpu_count(), 1), files)
                self._start_cards(self._children)
                return files
            if cause := device.why_not_cuda(files):
                refuse_or_pass_over(cause, required=wanted == "cuda")
            else:
                self._device = "cuda"
        say(f"Device: {self._device}")
        return files

    def workers(self, job: Job) -> int:
        """Return how many workers will share the tasks. This attaches to Ray, if it is to be used."""
        if self._options.workers != 0:
            self._started_pool(job)
        return max(self._fitting(), 1)

    def run(self, job: Job, tasks: Sequence[Task], label: str) -> Backlog:
        backlog = Backlog(job, tasks)
        if not tasks:
            return backlog
        light = (
            sum(task.bytes if isinstance(task, Hash | Repack | Annotate) else math.inf for task in tasks)
            < _LIGHT_BYTES
        )
        if self._options.workers == 0 or (light and self._pool is None):
            self._run_here(
                job, backlog, label, needs_models=any(isinstance(task, Extract | Embed) for task in tasks)
            )
        else:
            pool = self._started_pool(job)
            began = time.monotonic()
            with Progress(label, backlog) as progress:
                pool.run(backlog, progress)
            self.startup_seconds += (progress.began or began) - began
        self._network_seconds += backlog.network_seconds
        return backlog

    def _run_here(self, job: Job, backlog: Backlog, label: str, *, needs_models: bool) -> None:
        from faceshard.workers.inference.models import Models
        from faceshard.workers.tasks.worker import Worker, one_thread

        done = threading.Event()
        task = None

        def report() -> None:
            while not done.wait(0.5):
                progress.show([(task, worker.pulse())] if task else [])

        with ExitStack() as exits:
            worker = Worker(job, self._models_here(exits) if needs_models else Models())
            exits.enter_context(one_thread)
            progress = exits.enter_context(Progress(label, backlog))
            reporter = threading.Thread(target=copy_context().run, args=(report,), daemon=True)
            reporter.start()
            exits.callback(reporter.join)
            exits.callback(done.set)
            while task := backlog.take():
                backlog.finish(task, worker.run(task))

    def _models_here(self, exits: ExitStack) -> "Models":
        from faceshard.workers.inference import runtime, server

        files = self.prepare()
        if self._device != "cuda":
            return files.load(runtime.CPU)
        if self._options.device == "cuda":
            return files.load(runtime.CUDA)
        card = server.on_a_thread(files.graphs, runtime.CUDA, partial(refuse_or_pass_over, required=False))
        return files.load(runtime.CPU, exits.enter_context(card))

    def _started_pool(self, job: Job) -> Pool:
        if self._pool:
            return self._pool
        files, options = self.prepare(), self._options
        began, usual_bytes = time.monotonic(), ACTOR_BYTES + files.loaded_bytes
        transport: Transport
        if self._address:
            transport = on_ray = self._on_ray(self._address, job, files)
            self._fitting = partial(on_ray.fitting, usual_bytes)
        else:
            transport, self._children.start = self._children, (job, files)
            self._fitting = partial(self._children.size, usual_bytes)
            self._children.close(keep=self._fitting())
            if not options.workers and self._fitting() < (cores := allowance.cores()):
                say(
                    f"Using {self._fitting()} of {cores} cores: each needs {usual_bytes / 2**30:.1f} GiB, "
                    f"and the job may use {allowance.memory_bytes() / 2**30:.1f}. --workers overrides this."
                )
        limits = Limits(options.stall_seconds, options.actor_memory_gib * 2**30, usual_bytes)
        self._pool = Pool(transport, job, limits, self._cards.tend if self._cards else lambda: None)
        self._exits.callback(self._pool.close)
        self.startup_seconds += time.monotonic() - began
        return self._pool

    def _on_ray(self, address: str, job: Job, files: "ModelFiles") -> "RayActors":
        options, is_guest = self._options, bool(running_ray())
        say(f"Using this program's Ray at {address}" if is_guest else f"Attaching to Ray at {address}")
        self._exits.enter_context(connect(address))

        from faceshard.pipeline.execute import cluster

        check = self._exits.enter_context(cluster.checked_nodes(job.store, self._samples(), files))
        uses_gpus = options.device != "cpu" and bool(files)
        actors = cluster.RayActors(job, files, check, options.workers, uses_gpus=uses_gpus, is_guest=is_guest)
        if uses_gpus:
            if options.device == "cuda" and (cause := cluster.wait_for_gpu(options.stall_seconds)):
                refuse_or_pass_over(cause, required=True)
            self._start_cards(actors)
        return actors

    def _start_cards(self, transport: GpuTransport) -> None:
        self._cards = Cards(transport, required=self._options.device == "cuda")
        self._exits.callback(self._cards.close)
        self._cards.begin()
        count = len(transport.gpus())
        say("Device: cpu" + f" and {count} GPU{'s' * (count > 1)}" * bool(count))
