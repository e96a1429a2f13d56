"""Build many tiny sources with people and labels, once undisturbed and once on Ray while nodes are killed.

It compares the rows of every table, and prints what the driver used for each source at several sizes. The
nodes are local, and listen on loopback only. The status is 1 if any row differs, or a shard is left over.
"""

import hashlib
import json
import os
import secrets
import subprocess
import sys
import tempfile
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from benchmarks import crowd, identities, labelled
from benchmarks.runs import ROOT, hardware, latest_record, parser
from faceshard.store.manifest import read_manifest
from faceshard.store.shards import read_batches
from faceshard.workers.storage.locate import open_store
from faceshard.workers.switches import ONE_THREAD

SETTINGS = (
    "people.enabled=true",
    f"people.threshold={identities.THRESHOLD}",
    "splits.train=80",
    "splits.test=20",
    "detector.search_side=128",  # these two only save the actors' time
    "detector.close_ups=if_empty",
)
_PIPES: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


class Nodes:
    """The working nodes of a cluster, with one core each."""

    def __init__(self, process: "subprocess.Popen[str]", count: int) -> None:
        assert process.stdin and process.stdout
        self._orders, self._answers, self._owner = process.stdin, process.stdout, psutil.Process(process.pid)
        self.address = json.loads(self._answers.readline())
        self._living = deque(self._ask(add=True) for _ in range(count))
        self._strays: list[psutil.Process] = []
        self.killed = 0

    def replace_oldest(self, spare_actor: bool) -> None:
        """Kill a node and add another. A spared actor ends by itself, once it notices."""
        node = self._living.popleft()
        for raylet in (each for each in self._owner.children() if _is_raylet(each, node)):
            self._strays += (its := raylet.children(recursive=True))
            _kill([] if spare_actor else [raylet, *its])
        self._ask(kill=node)
        self.killed += 1
        self._living.append(self._ask(add=True))

    def close(self) -> None:
        self._strays += self._owner.children(recursive=True)
        self._orders.close()
        self._owner.wait()
        _kill(self._strays)

    def _ask(self, **order: object) -> Any:
        print(json.dumps(order), file=self._orders, flush=True)
        return json.loads(self._answers.readline())


def _is_raylet(process: psutil.Process, node: str) -> bool:
    return process.status() != psutil.STATUS_ZOMBIE and f"--node_id={node}" in process.cmdline()


def _kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


@contextmanager
def cluster(count: int) -> Iterator[tuple[Nodes, dict[str, str]]]:
    """Start a head and some nodes. Yield those, with the environment that a driver needs to reach them."""
    with tempfile.TemporaryDirectory(dir="/tmp") as home:  # a socket's path must be short
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks which cloud it is in
        environment = {
            "HOME": home,
            "PYTHONPATH": str(ROOT),
            "RAY_TMPDIR": home,
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # this keeps Ray on loopback
            "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "off",
            "ORT_DISABLE_TELEMETRY": "1",
        }
        words = [sys.executable, "-P", str(ROOT / "tests/end_to_end/nodes.py")]
        with subprocess.Popen(words, cwd=home, env=os.environ | environment, **_PIPES) as process:
            nodes = Nodes(process, count)
            try:
                yield nodes, environment
            finally:
                nodes.close()


def build(
    words: list[str], environment: Mapping[str, str] = {}, kill: Callable[[bool], None] = lambda _: None
) -> dict[str, Any]:
    """Run `faceshard build`, and return the driver's CPU seconds and peak memory, and its tasks by kind."""
    command = [sys.executable, "-m", "benchmarks.scale_driver", "build", *words]
    with subprocess.Popen(
        command, cwd=ROOT, env={**ONE_THREAD, **os.environ, **environment}, **_PIPES
    ) as driver:
        assert driver.stdin and driver.stdout
        for line in driver.stdout:
            if isinstance(message := json.loads(line), bool):
                kill(message)
                print(file=driver.stdin, flush=True)
    if driver.returncode:
        raise subprocess.CalledProcessError(driver.returncode, command)
    print("The driver used", message, file=sys.stderr)
    return dict(message)


def row_digests(out: Path) -> dict[str, Counter[bytes]]:
    """Return a digest of each row of version 1, by table. The store's own tables are among them."""
    manifest = read_manifest(store := open_store(out), 1)
    return {
        table: Counter(
            hashlib.sha256(repr(row).encode()).digest()
            for batch in read_batches(store, manifest.shards(table))
            for row in batch.to_pylist()
        )
        for table in sorted({shard.table for part in manifest.parts for shard in part.shards})
    }


def faults(out: Path, reference: Path) -> list[str]:
    """Say how a dataset's rows differ from the reference's, and what its run has left behind."""
    ours, theirs = row_digests(out), row_digests(reference)
    print("Compared", ", ".join(f"{rows.total():,} of {table}" for table, rows in theirs.items()), flush=True)
    found = [f"{table} differs" for table in sorted({*ours, *theirs}) if ours.get(table) != theirs.get(table)]
    store = open_store(out)
    live = {shard.key for part in read_manifest(store, 1).parts for shard in part.shards}
    return found + [f"{key} is left over" for key in store.list_shards().keys() - live]


def measure(count: int, folder: Path, models: Path, workers: int) -> tuple[dict[str, Any], list[str]]:
    """Return what each run used for this many sources, and the faults."""
    sources, labels, recogniser = folder / "sources", folder / "labels.csv", folder / "patches.onnx"
    crowd.write_recogniser(recogniser)
    crowd.write_sources(sources, labels, count + 1)
    late = next(sources.glob(f"*/{count}.*"))
    waiting = late.rename(folder / late.name)
    settings = (word for each in (*SETTINGS, f"people.model={recogniser}") for word in ("--set", each))
    words = [
        str(each) for each in (sources, "--labels", labels, "--models", models, "--device", "cpu", *settings)
    ]
    calm, shaken = folder / "undisturbed", folder / "disturbed"

    runs = {"Undisturbed": build([*words, "--out", str(calm), "--address", "local"])}
    with cluster(workers) as (nodes, environment):
        words += ["--out", str(shaken), "--address", nodes.address]
        runs["Nodes killed"] = run = build(words, environment, nodes.replace_oldest)
        print(f"{count:,} sources: {nodes.killed} nodes killed, tasks {run['taken']}, lost {run['lost']}")
        found = faults(shaken, calm)
        found += [f"{each['source']}: {each['error']}" for each in latest_record(shaken)["problems"]]
        runs["Nothing new"] = build(words, environment)
        waiting.rename(late)
        runs["One new source"] = build(words, environment)
    return runs, found


def main() -> int:
    arguments = parser(__doc__)
    arguments.add_argument("--sources", type=int, nargs="+", default=[10_000, 100_000])
    arguments.add_argument("--nodes", type=int, default=3)
    arguments.add_argument(
        "--keep", type=Path, help="a folder in which to leave the sources and the datasets"
    )
    given, used, found = arguments.parse_args(), {}, []
    for count in given.sources:
        with tempfile.TemporaryDirectory() as scratch:
            (folder := Path(given.keep or scratch, str(count)).resolve()).mkdir(parents=True)
            used[count], more = measure(count, folder, given.models.resolve(), given.nodes)
        found += more
    rows, fewest = [], min(used)
    for name, first in used[fewest].items():
        for count, runs in used.items():
            run = runs[name]
            ratios = (f"{run[key] / count / (first[key] / fewest):.2f}x" for key in ("seconds", "memory"))
            rows.append([name, f"{count:,}", f"{run['seconds']:.1f}", f"{run['memory'] / 1e6:,.0f}", *ratios])
    print(hardware())
    labelled.print_table(
        ["Run", "Sources", "CPU seconds", "Peak MB", "Time a source", "Memory a source"], *rows
    )
    print(*found or ["Every row is the same, and no shard is left over."], sep="\n")
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main())
