"""Counting a Ray cluster's CPUs and GPUs, and checking that its nodes can run the job."""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from faceshard.errors import FaceshardError
from faceshard.pipeline.cli.terminal import say
from faceshard.store import layout
from faceshard.workers.inference import device
from faceshard.workers.inference.models import ModelFiles
from faceshard.workers.storage.base import Store
from faceshard.workers.tasks.node import NodeCheck, code_version

_RECOUNT_SECONDS = 2
_ANSWER_SECONDS = 20


@contextmanager
def checked_nodes(store: Store, samples: tuple[str, ...]) -> Iterator[NodeCheck]:
    """Check every working node now, and yield the same check for nodes that join later."""
    check = NodeCheck(code_version(), store, f"{layout.SCRATCH}/probe-{secrets.token_hex(8)}", samples)
    store.write(check.probe, b"")
    try:
        for name, call in [
            (node["NodeName"], on_node(node["NodeID"], NodeCheck.run, check)) for node in working_nodes()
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


def answers(node_id: str) -> bool:
    """Return whether the node still runs a task. Ray itself takes a while to declare a node dead."""
    try:
        ray.get(on_node(node_id, lambda: None), timeout=_ANSWER_SECONDS)
    except RayError:
        return False
    return True


def on_node(node_id: str, function: Callable[..., Any], *arguments: Any, gpus: float = 0) -> Any:
    there = NodeAffinitySchedulingStrategy(node_id, soft=False)
    return (
        ray.remote(function)
        .options(num_cpus=0, num_gpus=gpus, max_retries=0, scheduling_strategy=there)
        .remote(*arguments)
    )


def working_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU", 0) >= 1]


def _sizes() -> list[tuple[int, int]]:
    """Return how many CPUs and GPUs each working node has."""
    return [(int(node["Resources"]["CPU"]), int(node["Resources"].get("GPU", 0))) for node in working_nodes()]


def actors_per_gpu() -> int:
    """Return how many actors fit in the memory of one of the cluster's GPUs."""
    return ray.get(ray.remote(num_cpus=0, num_gpus=0.01)(device.actors_per_gpu).remote())


def cores_per_gpu() -> int:
    """Return the fewest cores that any node has for each GPU, which limits the actors on a GPU.

    Ray fills one GPU before the next, so planning for more actors than cores would leave GPUs idle.
    """
    return min((max(cpus // gpus, 1) for cpus, gpus in _sizes() if gpus), default=1)


def capacity(actors_per_gpu: int | None) -> int:
    """Return how many actors fit on the living nodes. The count is renewed every few seconds."""
    return _capacity(actors_per_gpu, time.monotonic() // _RECOUNT_SECONDS)


@lru_cache(maxsize=1)
def _capacity(actors_per_gpu: int | None, _moment: float) -> int:
    return sum(min(cpus, gpus * actors_per_gpu) if actors_per_gpu else cpus for cpus, gpus in _sizes())


def wanted_actors(fitting: int) -> int:
    """Ask for more actors than fit, so that an autoscaler adds nodes. An actor that waits gets no task."""
    return max(2 * fitting, 4)


def usable_gpus(files: ModelFiles, *, required: bool, seconds: float) -> tuple[int, str | None]:
    """Return how many GPUs the job can use, and the cause if it cannot use the cluster's."""
    if not ray.cluster_resources().get("GPU"):
        if not required:
            return 0, None
        say(f"The cluster has no GPU. Waiting up to {seconds:g} s for its autoscaler to add one.")
    probe = ray.remote(num_cpus=0, num_gpus=0.01)(device.why_not_cuda).remote(files)
    try:
        cause = ray.get(probe, timeout=seconds)
    except GetTimeoutError:
        ray.cancel(probe)
        cause = f"no GPU of the cluster was free within {seconds:g} s"
    return (0, cause) if cause else (int(ray.cluster_resources()["GPU"]), None)
