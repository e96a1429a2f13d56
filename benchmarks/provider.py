"""Compare the batched path on a GPU provider with the CPU, in speed and in results.

The workers run in plain processes, with no driver.
"""

import os
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from multiprocessing import get_context
from typing import Any

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import numpy as np

from benchmarks.runs import WEIGHTS, hardware, parser
from faceshard.pipeline.doctor.agreement import Agreement
from faceshard.pipeline.sources.discover import discover
from faceshard.schemas.load import load_recipe
from faceshard.schemas.shape import Shape
from faceshard.store.shards import read_rows
from faceshard.workers.detect.faces import COLUMNS
from faceshard.workers.detect.model import DetectorModel
from faceshard.workers.inference.models import ModelFiles
from faceshard.workers.inference.runtime import CPU, CUDA, UNROUNDED_CPU, Provider
from faceshard.workers.storage.local import LocalStore
from faceshard.workers.tasks.messages import Extract, Job
from faceshard.workers.tasks.worker import Worker, one_thread


def provider_named(name: str) -> Provider:
    """Return a provider by name. WebGPU, and `batched-cpu` as a control, are fed exactly as CUDA is."""
    if name == "webgpu":
        import onnxruntime_ep_webgpu as plugin

        return replace(CUDA, name=plugin.get_ep_name(), options={}, library=plugin.get_library_path())
    batched = replace(CUDA, name=CPU.name, options={}, memory_bytes=2**30)
    return {"cpu": CPU, "unrounded-cpu": UNROUNDED_CPU, "cuda": CUDA, "batched-cpu": batched}[name]


def work(job: Job, weights: bytes, name: str, tasks: list[Extract], barrier: Any, results: Any) -> None:
    provider = provider_named(name)
    one_thread.__enter__()
    worker = Worker(job, ModelFiles(DetectorModel(WEIGHTS, weights)).load(provider))
    barrier.wait(120)
    results.put([worker.run(task) for task in tasks])


def run(
    job: Job, weights: bytes, name: str, tasks: list[Extract], processes: int
) -> tuple[float, dict[Any, Any]]:
    """Run all the tasks in every process, so that none waits for another. Only the first one's rows count."""
    context = get_context("spawn")
    barrier, results = context.Barrier(processes + 1), context.Queue()
    for _ in range(processes):
        context.Process(target=work, args=(job, weights, name, tasks, barrier, results), daemon=True).start()
    barrier.wait(120)
    began = time.perf_counter()
    outcomes, *_ = [results.get(timeout=3600) for _ in range(processes)]
    speed = processes * sum(outcome.frames for outcome in outcomes) / (time.perf_counter() - began)

    for row in read_rows(job.store, [shard for each in outcomes for shard in each.part.of("sources")]):
        if row["error"]:
            print(f"  {name}: {row['source']}: {row['error']}")
    faces = defaultdict(list)
    for row in read_rows(job.store, [shard for each in outcomes for shard in each.part.of("faces")]):
        faces[row["source"], row["frame"]].append([*row["box"], *row["landmarks"], row["score"], 0])
    return speed, faces


def agreement(reference: dict[Any, Any], other: dict[Any, Any]) -> Agreement:
    return Agreement.of(
        (np.reshape(reference[key], (-1, COLUMNS)), np.reshape(other[key], (-1, COLUMNS)))
        for key in {*reference, *other}
    )


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("videos")
    arguments.add_argument("--provider", choices=["cuda", "webgpu", "batched-cpu"], required=True)
    arguments.add_argument("--processes", type=int, nargs="+", default=[1])
    arguments.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    given = arguments.parse_args()
    weights = (given.models / WEIGHTS).read_bytes()
    sources = discover([given.videos], sequences=False).sources.values()
    tasks = [Extract((source,), may_split=False) for source in sources]
    print(hardware())
    with tempfile.TemporaryDirectory() as scratch, (store := LocalStore(scratch)).lock():
        job = Job(store, 1, load_recipe("faces", given.set), {}, Shape().schemas)
        _, reference = run(job, weights, "unrounded-cpu", tasks, 1)
        for processes in given.processes:
            base, _ = run(job, weights, "cpu", tasks, processes)
            speed, faces = run(job, weights, given.provider, tasks, processes)
            print(
                f"{processes} at once: {speed:.0f} frames/s against the CPU's {base:.0f}, {speed / base:.2f}x"
            )
            print(f"  {agreement(reference, faces)}", flush=True)


if __name__ == "__main__":
    main()
