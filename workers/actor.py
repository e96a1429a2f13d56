"""An actor: what the driver calls in a child process or on Ray. The driver decides what follows a death."""

import os
import sys

import pyarrow as pa

from faceshard.workers.inference import runtime
from faceshard.workers.inference.link import Address, Link
from faceshard.workers.inference.models import ModelFiles
from faceshard.workers.tasks.messages import Job, Outcome, Pulse, Task
from faceshard.workers.tasks.node import NodeCheck, code_version
from faceshard.workers.tasks.worker import Worker, one_thread


class Actor:
    """Runs the driver's tasks on one thread and answers `pulse` on another, or else serves a card."""

    def start(
        self, job: Job, files: ModelFiles, check: NodeCheck | None = None, address: Address | None = None
    ) -> None:
        """Load the models on the CPU. `address` is that of the node's cards, if it has any."""
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # otherwise the user's code would fill a card from each core
        if check:
            check.run()
        one_thread.__enter__()  # for as long as this process lives
        if not job.recipe.features:  # the user's own code may hand Arrow a data frame
            _keep_pandas_out()
        self._worker = Worker(job, files.load(runtime.CPU, Link(address) if address else None))
        if job.recipe.clips.mode != "none" or job.recipe.dedup.enabled:
            from faceshard.workers.flow.resample import warm_up

            warm_up()  # the first ever run compiles it, which must not count as a stall

    def start_card(
        self, files: ModelFiles, address: Address, gpu: str | None = None
    ) -> tuple[str | None, bool]:
        """Load the models on a card, which is `gpu` unless Ray has chosen it.

        Return the cause if ONNX Runtime cannot use the card, and whether there is anything to serve. The
        user's code may be able to use it all the same.
        """
        from faceshard.workers.inference.device import why_not_cuda
        from faceshard.workers.inference.server import Server

        if gpu is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = gpu
        one_thread.__enter__()
        if cause := why_not_cuda(files):
            files = ModelFiles(features={name: each for name, each in files.features.items() if each.code})
        if files:
            self._server = Server.of(files, runtime.CUDA, address)
        return cause, bool(files)

    def serve(self) -> tuple[str | None, bool]:
        """Run the actors' batches. If other work fills the card, answer as `start_card` would have."""
        try:
            self._server.serve()
        except runtime.DeviceFullError as error:
            return str(error), False
        return None, False

    def run(self, task: Task, flag: str | None) -> Outcome:
        return self._worker.run(task, flag)

    def pulse(self) -> Pulse:
        return self._worker.pulse()

    def code_version(self) -> str:
        return code_version()


def _keep_pandas_out() -> None:
    """Let Arrow find that there is no pandas. Its first array would import it, at 0.2 s and 40 MB."""
    refusal = _NoPandas()
    sys.meta_path.insert(0, refusal)
    pa.array([])
    sys.meta_path.remove(refusal)


class _NoPandas:
    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)
