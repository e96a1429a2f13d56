"""A build on all nodes of a Slurm job. `slurm/several-nodes.sh` runs this module with the build's arguments.

The job's first node starts a private Ray, has `srun` run this module on every node so that the others join,
and then drives the build. Ray's own commands do not suit a node that jobs share: `ray symmetric-run` ends
every Ray on it, and any head from `ray start` probes the clouds' metadata addresses.
"""

import ctypes
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import psutil

from faceshard.pipeline.cli import entry
from faceshard.pipeline.cli.terminal import say
from faceshard.pipeline.execute import allowance
from faceshard.workers.switches import ONE_THREAD

_JOIN = "--join-ray"
_JOIN_SECONDS = 300  # a node may run the site's prolog, and then import from a busy file system
_LEAVE_SECONDS = 30
_ADOPT_ORPHANS = 36  # PR_SET_CHILD_SUBREAPER
_RAY_BYTES = 2**29  # what Ray's own processes take on a node
_DRIVER_BYTES = 2**30
_SRUN = (
    *("srun", "--quiet", "--export=ALL", "--mpi=none"),
    *("--ntasks-per-node=1", "--whole", "--cpu-bind=none"),  # one task has all that the job has on a node
    *("--no-kill", "--kill-on-bad-exit=0", "--wait=0"),  # the others go on when a node fails
)
_SWITCHES = {
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_enable_metrics_collection": "0",  # their port asks for no token
    "RAY_agent_register_timeout_ms": str(1000 * _JOIN_SECONDS),
    "RAY_worker_register_timeout_seconds": str(_JOIN_SECONDS),
    "RAY_memory_monitor_refresh_ms": "0",  # otherwise Ray kills actors when other jobs fill the node
}


def main(arguments: Sequence[str]) -> int:
    if not {"SLURM_JOB_NUM_NODES", "SLURMD_NODENAME"} <= os.environ.keys():
        say("Error: This runs only in a Slurm job. Submit it with `sbatch slurm/several-nodes.sh`.")
        return 2
    # Ray reads its switches when it is imported. Some sites do not hide the GPUs of other jobs.
    os.environ.update({**ONE_THREAD, "CUDA_VISIBLE_DEVICES": "", **os.environ, **_SWITCHES})
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    nodes, here = int(os.environ["SLURM_JOB_NUM_NODES"]), os.environ["SLURMD_NODENAME"]
    if _JOIN in arguments[:1]:
        _, first, address = arguments
        if here != first:
            with _ray_node(head=address):
                sys.stdin.read()  # `srun` passes on the end of its input, which comes when the driver ends
        return 0
    with _cluster(nodes, here) if nodes > 1 else nullcontext("local") as address:
        return entry.main(["build", "--address", address, *arguments])


@contextmanager
def _cluster(nodes: int, here: str) -> Iterator[str]:
    """Run Ray on all of the job's nodes inside the block, and yield its address."""
    os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)  # other users cannot read a process's environment
    # A step that left this node out would wait for ever for the GPUs of a job with `--gpus`.
    srun = [*_SRUN, f"--nodes={nodes}", f"--ntasks={nodes}"]
    # This node may be on several networks. Slurm tells the others its address on the one that they share.
    ask = [*srun, "sh", "-c", '[ "$SLURMD_NODENAME" = "$0" ] || echo "$SLURM_LAUNCH_NODE_IPADDR"', here]
    hosts = subprocess.run(ask, stdout=subprocess.PIPE, text=True, check=False).stdout.split()
    with _ray_node(host=min(hosts, default=None)) as head:
        join = [*srun, sys.executable, "-P", "-m", __spec__.name, _JOIN, here, head.address]
        others = subprocess.Popen(join, stdin=subprocess.PIPE)
        try:
            deadline = time.monotonic() + _JOIN_SECONDS
            while (joined := len(head.get_gcs_client().get_all_node_info())) < nodes:
                if others.poll() is not None or time.monotonic() > deadline:
                    say(f"Warning: only {joined} of {nodes} nodes have joined. The build starts on those.")
                    break
                time.sleep(0.2)
            yield head.address
        finally:
            with suppress(subprocess.TimeoutExpired):  # a node has died, and Slurm has not noticed yet
                others.communicate(timeout=_LEAVE_SECONDS)


@contextmanager
def _ray_node(*, head: str | None = None, host: str | None = None) -> Iterator[Any]:
    """Run a node of Ray inside the block. It joins the `head`, or else is the head and listens at `host`."""
    from ray._private import node, parameter, utils
    from ray._raylet import node_ip_address_from_perspective  # type: ignore[attr-defined]

    # The dashboard's server sends the usage reports and probes, and only the dashboard needs full agents.
    node.Node.start_api_server = lambda *_, **__: None  # type: ignore[method-assign]
    utils.get_dashboard_dependency_error = ImportError

    cores, memory = allowance.cores(), allowance.memory_bytes()
    gpus = len([name for name in os.environ["CUDA_VISIBLE_DEVICES"].split(",") if name])
    weights = min(max(memory // 16, 2**27), 2**31)  # the object store holds little else, and spills to disk
    spare = memory - weights - _RAY_BYTES - (0 if head else _DRIVER_BYTES)
    # A socket's path may have only 107 bytes, and a site's TMPDIR is often long or not local.
    with tempfile.TemporaryDirectory(prefix="ray-", dir=os.environ.get("RAY_TMPDIR", "/tmp")) as folder:
        settings = parameter.RayParams(
            gcs_address=head,
            node_ip_address=host or node_ip_address_from_perspective(head),
            num_cpus=cores,
            num_gpus=gpus,
            memory=max(spare, memory // 2),
            object_store_memory=weights,
            temp_dir=f"{folder}/r",  # Ray opens its own folder to all users, but not the one around it
            dashboard_agent_listen_port=0,  # the system chooses every port, so that jobs cannot clash
            include_log_monitor=False,  # type: ignore[arg-type]
            no_monitor=True,
        )
        with _ending_descendants():
            started = node.Node(settings, head=not head, shutdown_at_exit=False, spawn_reaper=True)
            say(f"Node {os.environ['SLURMD_NODENAME']}: cores {cores}, GPUs {gpus}, {memory / 2**30:.1f} GiB")
            yield started


@contextmanager
def _ending_descendants() -> Iterator[None]:
    """Kill all descendants after the block. Slurm can lose track of a worker that outlives its parent."""
    ctypes.CDLL(None).prctl(_ADOPT_ORPHANS, 1)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Slurm sends another when a grace time ends
        while descendants := psutil.Process().children(recursive=True):
            for process in descendants:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(descendants, timeout=1)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
