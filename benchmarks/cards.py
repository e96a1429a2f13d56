"""Simulate a machine with many cores and one card, and compare its speed with what its cores allow.

A real build on one core is recorded as the CPU time of every call to a network, and of the work between
calls. Each simulated core is then a process that sleeps through those times, but offers its calls through
the real link to the real server. Only the provider is made up: its sessions sleep for a known latency.
"""

import math
import pickle
import random
import tempfile
import time
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import cycle, islice, product
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np

import faceshard
from benchmarks.features import MEAN, STD, write_network
from benchmarks.runs import hardware, parser
from faceshard.workers.inference import link, runtime
from faceshard.workers.inference.card import Card
from faceshard.workers.inference.link import Address, Answer, Function, Kind, Link
from faceshard.workers.inference.models import ModelFiles
from faceshard.workers.inference.server import Server
from faceshard.workers.tasks.worker import Worker

FORK = get_context("fork")
SESSIONS = Card("", 16 * 2**30, (13, 0), (7, 5)).budget_bytes // 4 // 2**26
OPEN_SECONDS, BYTES_PER_SECOND = 0.3, 5e9


class Latency(NamedTuple):
    """A batch takes `fixed` seconds, its upload, and the time of one core divided by `cores`."""

    fixed: float
    cores: float


CARDS = {"no card": None, "a card": Latency(0.0015, 100), "a slow card": Latency(0.01, 2)}


class Call(NamedTuple):
    """The start of a call or, without `seconds`, the moment when the oldest answer of its kind is needed."""

    before: float  # the CPU time since the last of these
    kind: Kind
    count: int = 0
    seconds: float = 0.0


@dataclass
class Recording:
    """Stands in for a `Link`. A call that is too short to be offered counts as time between calls."""

    calls: list[Call] = field(default_factory=list)
    result_bytes: dict[Kind, int] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    networks: float = 0.0
    total: float = 0.0
    _noted: float = 0.0
    _began: float = 0.0

    shared = Link.shared

    def begin(self, name: str, local: Function, pictures: Sequence[Any], **options: object) -> Answer:
        began, results = time.thread_time(), local(pictures, **options)
        self.networks += (seconds := time.thread_time() - began)
        if seconds <= link._LEAST_SECONDS:
            return lambda: results
        kind = Kind(name, pictures[0].shape, tuple(options.items()))
        self._note(began, kind, len(pictures), seconds)
        self.result_bytes[kind] = len(pickle.dumps(results)) // len(pictures)

        def answer() -> Any:
            self._note(time.thread_time(), kind)
            return results

        return answer

    def _note(self, at: float, kind: Kind, count: int = 0, seconds: float = 0.0) -> None:
        now = self.total + at - self._began
        self.calls.append(Call(now - self._noted, kind, count, seconds))
        self._noted = now + seconds

    def timed(self, run: Function, *arguments: Any) -> Any:
        self._began = time.thread_time()
        outcome = run(*arguments)
        self.total += time.thread_time() - self._began
        return outcome


def record(videos: Sequence[str], settings: dict[str, Any], models: Path) -> tuple[Recording, float]:
    """Return the recording of a build, and the share of its time that went to decoding and cropping."""
    recording, load, run = Recording(), ModelFiles.load, Worker.run

    with (
        tempfile.TemporaryDirectory() as out,
        patch.object(ModelFiles, "load", lambda files, provider: load(files, provider, recording)),
        patch.object(Worker, "run", lambda *arguments: recording.timed(run, *arguments)),
    ):
        options = {"settings": settings, "models": models, "workers": 0, "device": "cpu", "quiet": True}
        stages = faceshard.build(videos, Path(out, "dataset"), **options).run["stage_seconds"]
    first, *rest = recording.calls
    recording.calls = [first._replace(before=first.before + recording.total - recording._noted), *rest]
    return recording, (stages["decode"] + stages["crop"]) / sum(stages.values())


def serve(recording: Recording, latency: Latency, address: Address, busy: Any) -> None:
    seconds, counts = Counter(), Counter()
    for call in recording.calls:
        seconds[call.kind] += call.seconds
        counts[call.kind] += call.count

    class Session:
        def __init__(self, model: bytes, *_: object) -> None:
            self.kind = pickle.loads(model)
            time.sleep(OPEN_SECONDS)

        def run(self, _: None, feed: dict[str, Any]) -> list[Any]:
            (batch,), kind = feed.values(), self.kind
            work = len(batch) * seconds[kind] / counts[kind] / latency.cores
            time.sleep(taken := latency.fixed + batch.nbytes / BYTES_PER_SECOND + work)
            busy.value += taken
            return [np.zeros((len(batch), recording.result_bytes[kind] // 4), np.float32)]

    provider, networks = replace(runtime.CUDA, name="Simulated"), {}
    for kind in counts:  # a feature's batches all have the full size
        fed = replace(provider, batch_sizes=(32,)) if kind.name.startswith("features.") else provider
        networks[kind] = runtime.Network(pickle.dumps(kind), fed)

    def run(name: str, pictures: Sequence[Any], **options: object) -> list[Any]:
        return list(networks[Kind(name, pictures[0].shape, tuple(options.items()))].run(pictures))

    functions, sizes = {kind.name: partial(run, kind.name) for kind in counts}, provider.batch_sizes
    with patch.object(runtime, "_open", Session):
        Server(functions, sizes, SESSIONS // len(sizes), address).serve()


def replay(calls: Sequence[Call], address: Address, number: int, done: Any) -> None:
    """Act as one core, from a random place in the recording, and add up the recorded time that is done."""
    cards, answers, overrun = Link(address), defaultdict(deque), 0.0

    def work(seconds: float, *_: object, **__: object) -> None:
        """Sleep, and take what the sleep overran from the next one."""
        nonlocal overrun
        until = time.perf_counter() + seconds - overrun
        if seconds > overrun:
            time.sleep(seconds - overrun)
        overrun = time.perf_counter() - until

    pixels = np.zeros(max(each.count * math.prod(each.kind.shape) for each in calls), "u1")
    weights = [each.before + each.seconds for each in calls]
    (place,) = random.Random(number).choices(range(len(calls)), weights)
    for before, kind, count, seconds in islice(cycle(calls), place, None):
        work(before)
        if count:
            pictures = pixels[: count * math.prod(kind.shape)].reshape(count, *kind.shape)
            answers[kind].append(
                cards.begin(kind.name, partial(work, seconds), pictures, **dict(kind.options))
            )
        elif answers[kind]:
            answers[kind].popleft()()
        done[number] += before + seconds


def simulate(
    recording: Recording, cores: int, latency: Latency | None, seconds: float
) -> tuple[float, float]:
    """Return the recorded seconds that a core does in a second, and the share of time that the card is busy.

    The first half of the time, in which the card plans its shapes, does not count.
    """
    address = Address(f"simulated-{time.time_ns()}", int(latency is not None))
    done, busy = FORK.RawArray("d", cores), FORK.RawValue("d")
    jobs = [(replay, (recording.calls, address, number, done)) for number in range(cores)]
    jobs += [(serve, (recording, latency, address, busy))] * address.cards
    processes = [FORK.Process(target=target, args=arguments, daemon=True) for target, arguments in jobs]
    for process in processes:
        process.start()
    marks = []
    for _ in range(2):
        time.sleep(seconds / 2)
        marks.append(np.array([sum(done) / cores, busy.value, time.perf_counter()]))
    assert all(process.is_alive() for process in processes)
    for process in processes:
        process.kill()
        process.join()
    worked, card, elapsed = marks[1] - marks[0]
    return worked / elapsed, card / elapsed


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("videos", nargs="+")
    arguments.add_argument("--cores", type=int, nargs="+", default=[16, 64])
    arguments.add_argument("--seconds", type=float, default=30, help="how long each machine is simulated")
    recipes = {
        "faces": {},
        "people": {"people.enabled": True},
        "mesh": {"people.enabled": True, "features.mesh": "facemesh"},
        "resnet": {"people.enabled": True},
    }
    arguments.add_argument("--recipes", nargs="+", choices=recipes, default=list(recipes))
    given = arguments.parse_args()
    print(hardware())
    print("Speeds are shares of that with networks that take no time, and of decoding and cropping alone.")
    for name in given.recipes:
        with tempfile.TemporaryDirectory() as scratch:
            if name == "resnet":
                write_network(network := Path(scratch, "resnet50.onnx"), given.models)
                recipes[name]["features.resnet"] = {"model": network, "mean": MEAN, "std": STD}
            recording, pixels_share = record(given.videos, recipes[name], given.models)
        other_share = 1 - recording.networks / recording.total
        print(f"{name}: networks take {1 - other_share:.0%} of a core's time")
        for cores, (card, latency) in product(given.cores, CARDS.items()):
            speed, busy = simulate(recording, cores, latency, given.seconds if latency else given.seconds / 3)
            shares = f"{speed * other_share:.0%} and {speed * pixels_share:.0%}"
            print(f"  {cores} cores, {card:12} {shares}, card busy {busy:.0%}", flush=True)


if __name__ == "__main__":
    main()
