"""The cores and memory that this process is allowed, which may be far less than the machine has.

Containers, systemd and Slurm set their limits through cgroups. A Slurm site may also enforce nothing, and
then only the job's variables tell what was allocated.
"""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

_PROC = Path("/proc")


def cores() -> int:
    """Return how many cores this process may keep busy. A quota's last fraction of a core counts as one."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group in _groups("cpu"):
        words = _read(group / "cpu.max").split() or [
            _read(group / name) for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us")
        ]
        if all(map(str.isdecimal, words)):  # a group without a quota says "max", or -1 in version 1
            quota, period = map(int, words)
            limits.append(math.ceil(quota / period))
    return min(*limits, _slurm("CPUS_ON_NODE") or limits[0])


def memory_bytes() -> int:
    """Return how much memory this process and its children may take together, not counting swap."""
    limits = [psutil.virtual_memory().total]
    for group in _groups("memory"):
        # A group without a limit says "max", or in version 1 a number that no machine reaches.
        words = [_read(group / name) for name in ("memory.max", "memory.high", "memory.limit_in_bytes")]
        # Version 1 also tells the limit of ancestors that a container cannot see.
        words += re.findall(r"hierarchical_memory_limit (\d+)", _read(group / "memory.stat"))
        limits += map(int, filter(str.isdecimal, words))
    # Slurm sets one of the three. A job that was submitted from another job may have inherited a second one,
    # which must not hold it back.
    allocated_mib = max(
        _slurm("MEM_PER_NODE"),
        _slurm("MEM_PER_CPU") * _slurm("CPUS_ON_NODE"),
        _slurm("MEM_PER_GPU") * _slurm("GPUS_ON_NODE"),
    )
    return min(*limits, allocated_mib * 2**20 or limits[0])


def _slurm(name: str) -> int:
    """Return the number in `SLURM_<name>`, or 0 if it is not set or does not describe this process.

    Slurm sets `SLURM_CPUS_ON_NODE` afresh for everything that it starts on a node, but not for the shell
    that `salloc` opens on a login node. A terminal multiplexer can keep the variables after the job's end.
    """
    value, task = os.environ.get(f"SLURM_{name}", ""), os.environ.get("SLURM_TASK_PID", "self")
    is_in_job = "SLURM_CPUS_ON_NODE" in os.environ and (_PROC / task).exists()
    return int(value) if is_in_job and value.isdecimal() else 0


def _groups(controller: str) -> Iterator[Path]:
    """Yield the folders of this process's cgroups and of all their visible ancestors, in both versions.

    An ancestor's limit binds too: Slurm limits the job's group, and runs the process some levels below it.
    """
    paths = {}
    for names, path in re.findall(r"^\d+:([^:]*):(.*)$", _read(_PROC / "self/cgroup"), re.MULTILINE):
        if not names or controller in names.split(","):
            paths["cgroup" if names else "cgroup2"] = PurePosixPath(path)
    mounts = re.findall(
        r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S* (\S+)$", _read(_PROC / "self/mountinfo"), re.MULTILINE
    )
    for root, folder, kind, options in mounts:
        if kind not in paths or (kind == "cgroup" and controller not in options.split(",")):
            continue
        # A mount shows only what lies below its root. A group outside the namespace has ".." in its path.
        if paths[kind].is_relative_to(_unescaped(root)):
            group = paths[kind].relative_to(_unescaped(root))
            if ".." not in group.parts:
                yield from (Path(_unescaped(folder), each) for each in (group, *group.parents))


def _unescaped(path: str) -> str:
    """Undo the octal escapes in which the list of mounts writes spaces and backslashes."""
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), path)


def _read(file: Path) -> str:
    """Return a file's text, or nothing if it cannot be read. A group has only its own controllers' files."""
    try:
        return os.fsdecode(file.read_bytes()).strip()
    except OSError:
        return ""
