"""Actors on Ray: starting them, counting a cluster's CPUs and GPUs, and checking its nodes."""

import secrets
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import ray
from ray.exceptions import (
    ActorUnschedulableError,
    GetTimeoutError,
    ObjectLostError,
    OutOfMemoryError,
    RayActorError,
    RayError,
    RayTaskError,
)
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from faceshard.errors import FaceshardError
from faceshard.pipeline.cli.terminal import say
from faceshard.pipeline.execute.cards import Gpu
from faceshard.pipeline.execute.pool import ActorLostError
from faceshard.store import layout
from faceshard.workers.actor import Actor
from faceshard.workers.inference.link import Address
from faceshard.workers.inference.models import ModelFiles
from faceshard.workers.storage.base import Store
from faceshard.workers.tasks.messages import Job
from faceshard.workers.tasks.node import NodeCheck, code_version

_RECOUNT_SECONDS = 2
_ANSWER_SECONDS = 20


@ray.remote
class _RayActor(Actor):
    def start_on_node(self, job: Job, files: ModelFiles, check: NodeCheck, run: str | None) -> str:
        """Start, and return the node's id. Ray would report a constructor's error as a death."""
        self.start(job, files, check, _address_here(run) if run else None)
        return ray.get_runtime_context().get_node_id()

    def start_card_on_node(self, files: ModelFiles, run: str) -> tuple[str | None, bool]:
        address = _address_here(run)
        assert address
        return self.start_card(files, address)


def _address_here(run: str) -> Address | None:
    """Return where the run's cards listen on this node, if it has any."""
    here = ray.get_runtime_context().get_node_id()
    cards = sum(int(node["Resources"].get("GPU", 0)) for node in ray.nodes() if node["NodeID"] == here)
    return Address(f"{run}-{here[:16]}", cards) if cards else None


class _Handle:
    """One of Ray's actors, which Ray never restarts. Its second thread only answers `pulse`."""

    def __init__(self, **options: object) -> None:
        self._actor = _RayActor.options(max_concurrency=2, **options).remote()  # type: ignore[attr-defined]
        self._has_started = False
        self.is_alive = True

    def call(self, method: str, *arguments: object) -> Future[Any]:
        return getattr(self._actor, method).remote(*arguments).future()

    def result(self, call: Future[Any]) -> Any:
        try:
            result = call.result()
        except RayTaskError as error:
            if isinstance(error.cause, FaceshardError | MemoryError):
                raise error.cause from None
            if not self._has_started:
                raise start_error(error, str(error.ip)) from None
            raise
        except OutOfMemoryError:
            raise MemoryError from None
        except (RayActorError, ActorUnschedulableError, ObjectLostError) as error:
            # A large result stays on its node until it is fetched, and so can die with it.
            raise ActorLostError(str(error)) from None
        self._has_started = True
        return result

    def kill(self) -> None:
        ray.kill(self._actor)
        self.is_alive = False


class RayActors:
    """Starts actors on Ray: `count` of them, or else as many as the nodes' cores and memory allow.

    Args:
        is_guest: whether the Ray is the program's own. The program may hold all of its CPUs, so one actor
            reserves none, and takes the place of the caller that waits for it.
    """

    queues = True

    def __init__(
        self,
        job: Job,
        files: ModelFiles,
        check: NodeCheck,
        count: int | None,
        *,
        uses_gpus: bool,
        is_guest: bool,
    ) -> None:
        self._job, self._files, self._check = map(ray.put, (job, files, check))
        self._count, self._is_guest = count, is_guest
        self._run = secrets.token_hex(8) if uses_gpus else None  # it names the cards' sockets
        self._guest: _Handle | None = None

    @property
    def _resources(self) -> list[dict[str, float]]:
        return [node["Resources"] for node in _recent_nodes()]

    def fitting(self, actor_bytes: int) -> int:
        """Return how many actors fit on the living nodes."""
        reserved = self._reserved(actor_bytes) or 1
        return self._count or int(
            sum(min(node["CPU"], node.get("memory", 0) // reserved) for node in self._resources)
        )

    def size(self, actor_bytes: int) -> int:
        """Ask for more actors than fit, so that an autoscaler adds nodes. One that waits gets no task."""
        return self._count or max(2 * self.fitting(actor_bytes), 4)

    def launch(self, actor_bytes: int) -> tuple[_Handle, Future[Any]]:
        if self._is_guest and not (self._guest and self._guest.is_alive):
            actor = self._guest = _Handle(num_cpus=0)
        else:
            actor = _Handle(num_cpus=1, memory=self._reserved(actor_bytes), scheduling_strategy="SPREAD")
        return actor, actor.call("start_on_node", self._job, self._files, self._check, self._run)

    def _reserved(self, actor_bytes: int) -> int:
        """Return the memory to ask Ray for, which is never more than the largest node has."""
        largest = max((node.get("memory", 0) for node in self._resources), default=actor_bytes)
        return 0 if self._count else int(min(actor_bytes, largest))

    def gpus(self) -> list[Gpu]:
        return [
            Gpu(f"{number} of node {node['NodeName']}", node["NodeID"])
            for node in _recent_nodes()
            for number in range(int(node["Resources"].get("GPU", 0)))
        ]

    def launch_card(self, gpu: Gpu) -> tuple[_Handle, Future[Any]]:
        there = NodeAffinitySchedulingStrategy(gpu.node, soft=False)
        card = _Handle(num_cpus=0, num_gpus=1, scheduling_strategy=there)
        return card, card.call("start_card_on_node", self._files, self._run)

    def answers(self, node: str) -> bool:
        """Return whether the node still runs a task. Ray itself takes a while to declare a node dead."""
        try:
            ray.get(on_node(node, lambda: None), timeout=_ANSWER_SECONDS)
        except RayError:
            return False
        return True


@contextmanager
def checked_nodes(store: Store, samples: tuple[str, ...], files: ModelFiles) -> Iterator[NodeCheck]:
    """Check every working node now, and yield the same check for nodes that join later."""
    calls = tuple(each.code for each in files.features.values() if each.code and each.is_expected)
    check = NodeCheck(code_version(), store, f"{layout.SCRATCH}/probe-{secrets.token_hex(8)}", samples, calls)
    store.write(check.probe, b"")
    try:
        for name, call in [
            (node["NodeName"], on_node(node["NodeID"], NodeCheck.run, check, once=bool(calls)))
            for node in working_nodes()
        ]:
            try:
                ray.get(call)
            except RayTaskError as error:
                raise start_error(error, name) from None
            except RayError:
                continue  # the node died, and will get no work
        yield check
    finally:
        store.delete([check.probe])


def start_error(error: RayTaskError, node: str) -> FaceshardError:
    if isinstance(error.cause, FaceshardError):
        return error.cause
    cause = str(error).strip().splitlines()[-1]
    return FaceshardError(f"Node {node} cannot run this faceshard ({cause}). Install one version everywhere.")


def on_node(
    node_id: str, function: Callable[..., Any], *arguments: Any, gpus: float = 0, once: bool = False
) -> Any:
    """Start a task on a node. With `once` or `gpus` its process ends with it, and leaves nothing behind."""
    there = NodeAffinitySchedulingStrategy(node_id, soft=False)
    return (
        ray.remote(max_calls=int(once or gpus > 0))(function)
        .options(num_cpus=0, num_gpus=gpus, max_retries=0, scheduling_strategy=there)
        .remote(*arguments)
    )


def working_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU", 0) >= 1]


def _recent_nodes() -> list[dict[str, Any]]:
    """Return the working nodes as they were a few seconds ago at most."""
    return _nodes_at(time.monotonic() // _RECOUNT_SECONDS)


@lru_cache(maxsize=1)
def _nodes_at(_moment: float) -> list[dict[str, Any]]:
    return working_nodes()


def wait_for_gpu(seconds: float) -> str | None:
    """Wait until one of the cluster's GPUs is free, and return the cause if none is."""
    if not ray.cluster_resources().get("GPU"):
        say(f"The cluster has no GPU. Waiting up to {seconds:g} s for its autoscaler to add one.")
    probe = ray.remote(num_cpus=0, num_gpus=1)(lambda: None).remote()
    try:
        ray.get(probe, timeout=seconds)
    except GetTimeoutError:
        ray.cancel(probe)
        return f"no GPU of the cluster was free within {seconds:g} s"
    return None
