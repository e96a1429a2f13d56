"""The Ray actor. Ray restarts and retries nothing: the driver decides what happens after a death."""

from typing import Any

import ray

from faceshard.workers.flow.farneback import warm_up
from faceshard.workers.inference.models import ModelFiles
from faceshard.workers.inference.runtime import Provider
from faceshard.workers.tasks.messages import Job, Outcome, Pulse, Task
from faceshard.workers.tasks.node import NodeCheck
from faceshard.workers.tasks.worker import Worker


class Actor:
    def start(self, job: Job, files: ModelFiles, provider: Provider, check: NodeCheck | None) -> str:
        """Load the models and return the node's id. Ray would report a constructor's error as a death."""
        if check:
            check.run()
        self._worker = Worker(job, files.load(provider))
        if job.recipe.clips.mode != "none" and job.recipe.flow.enabled:
            warm_up()  # the first ever run compiles it, which must not count as a stall
        return ray.get_runtime_context().get_node_id()

    def run(self, task: Task) -> Outcome:
        return self._worker.run(task)

    def pulse(self) -> Pulse:
        return self._worker.pulse()


_RemoteActor = ray.remote(Actor)


def launch(gpu_share: float) -> Any:
    """Start an actor and return its handle. Its second thread only answers `pulse`."""
    options = {"num_cpus": 1, "num_gpus": gpu_share, "max_concurrency": 2, "scheduling_strategy": "SPREAD"}
    return _RemoteActor.options(**options).remote()
