"""What a Ray cluster has to offer."""

import time
from functools import lru_cache

import ray
from ray.exceptions import GetTimeoutError

from workers.device import why_not_cuda

_PROBE_SECONDS = 600
_RECOUNT_SECONDS = 2


def capacity(actors_per_gpu: int | None) -> int:
    """The actors that fit on the living nodes."""
    return _capacity(actors_per_gpu, time.monotonic() // _RECOUNT_SECONDS)


@lru_cache(maxsize=1)
def _capacity(actors_per_gpu: int | None, _moment: float) -> int:
    total = 0
    for node in ray.nodes():
        cpus, gpus = (int(node["Resources"].get(name, 0)) for name in ("CPU", "GPU"))
        if node["Alive"]:
            total += min(cpus, gpus * actors_per_gpu) if actors_per_gpu else cpus
    return total


def wanted_actors(fitting: int) -> int:
    """More than fit: the autoscaler adds nodes for actors that wait, and they get no task before."""
    return max(2 * fitting, 4)


def usable_gpus(weights: bytes, *, wait: bool) -> tuple[int, str | None]:
    """How many GPUs the job can use, and the cause if it cannot use those there are.

    With `wait`, the autoscaler gets time to bring up a first GPU node.
    """
    if not wait and not ray.cluster_resources().get("GPU"):
        return 0, None
    probe = ray.remote(num_cpus=0, num_gpus=0.01)(why_not_cuda).remote(weights)
    try:
        cause = ray.get(probe, timeout=_PROBE_SECONDS)
    except GetTimeoutError:
        ray.cancel(probe)
        cause = f"no GPU of the cluster came free in {_PROBE_SECONDS} s"
    return (0, cause) if cause else (int(ray.cluster_resources()["GPU"]), None)
