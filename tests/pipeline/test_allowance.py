"""The cores and memory of a process, from folders that are laid out as the kernel lays out cgroups."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from faceshard.pipeline.execute import allowance

GIB = 2**30
UNLIMITED = 9223372036854771712  # what version 1 says where pages have 4 KiB
MACHINE = 64, 256 * GIB
V2 = [("/", "", "cgroup2", "rw,nsdelegate")]
JOB = "system.slice/slurmstepd.scope/job_7"
OLD_JOB = "slurm/uid_1000/job_7"
UNIT = r"system.slice/night\x2dly.service"


def v1(root="/"):
    return [(root, name, "cgroup", f"rw,{name}") for name in ("cpuset", "cpu,cpuacct", "memory")]


def quota(folder, microseconds, period=100_000):
    folder = f"cpu,cpuacct/{folder}"
    return {f"{folder}/cpu.cfs_quota_us": microseconds, f"{folder}/cpu.cfs_period_us": period}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Return a function that lays out a large machine's cgroups, and gives the allowance of a process."""
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/4100").mkdir()
    monkeypatch.setattr(allowance, "_PROC", tmp_path / "proc")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(MACHINE[0])), raising=False)
    monkeypatch.setattr(allowance.psutil, "virtual_memory", lambda: SimpleNamespace(total=MACHINE[1]))
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)

    def escaped(path):
        return str(path).replace("\\", r"\134").replace(" ", r"\040")

    def allowed(groups, mounts, files):
        top = tmp_path / "the cgroups"
        lines = ["22 1 8:1 / /caf\udce9 rw,relatime shared:1 - ext4 /dev/sda1 rw"] + [
            f"30 22 0:26 {escaped(root)} {escaped(top / folder)} rw,nosuid shared:4 - {kind} {kind} {options}"
            for root, folder, kind, options in mounts
        ]
        (tmp_path / "proc/self/mountinfo").write_bytes(os.fsencode("\n".join(lines) + "\n"))
        (tmp_path / "proc/self/cgroup").write_text(groups + "\n")
        for name, value in files.items():
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            (top / name).write_text(f"{value}\n")
        return allowance.cores(), allowance.memory_bytes()

    return allowed


LAYOUTS = {
    "v2 without limits": (
        "0::/user.slice",
        V2,
        {"user.slice/cpu.max": "max 100000", "user.slice/memory.max": "max", "user.slice/memory.high": "max"},
        MACHINE,
    ),
    "v2 limits the job, and neither the task nor another job counts": (
        f"0::/{JOB}/step_0/user/task_0",
        V2,
        {
            f"{JOB}/step_0/user/task_0/memory.max": "max",
            f"{JOB}/step_0/user/cpu.max": "800000 100000",
            f"{JOB}/memory.max": 8 * GIB,
            f"{JOB}/cpu.max": "200000 50000",
            f"{JOB}7/memory.max": GIB,
        },
        (4, 8 * GIB),
    ),
    "v2 throttles at memory.high": (
        "0::/a:b",
        V2,
        {"a:b/memory.max": 8 * GIB, "a:b/memory.high": GIB},
        (64, GIB),
    ),
    "v2 in a namespace": ("0::/", V2, {"cpu.max": "250000 100000", "memory.max": GIB}, (3, GIB)),
    "v2 with a sliver of a core": ("0::/", V2, {"cpu.max": "1000 100000"}, (1, MACHINE[1])),
    "v2 allows more than there is": ("0::/", V2, {"cpu.max": "9900000 100000", "memory.max": 2**40}, MACHINE),
    "v2 with the process outside its namespace": ("0::/../other", V2, {"memory.max": GIB}, MACHINE),
    "v2 mounted from another group": ("0::/ab", [("/a", *V2[0][1:])], {"memory.max": GIB}, MACHINE),
    "v2 mounted from a unit": (
        f"0::/{UNIT}/main",
        [(f"/{UNIT}", *V2[0][1:])],
        {"main/cpu.max": "200000 100000", "memory.max": GIB},
        (2, GIB),
    ),
    "v1 without limits": (
        "4:memory:/\n2:cpu,cpuacct:/",
        v1(),
        {"memory/memory.limit_in_bytes": UNLIMITED, **quota("", -1)},
        MACHINE,
    ),
    "v1 limits the job, beside an empty v2": (
        f"4:memory:/{OLD_JOB}/step_0/task_0\n3:cpu,cpuacct:/limited/below\n2:cpuset:/other\n1:name=systemd:/\n0::/",
        [*v1(), ("/", "unified", "cgroup2", "rw")],
        {
            f"memory/{OLD_JOB}/step_0/task_0/memory.limit_in_bytes": UNLIMITED,
            f"memory/{OLD_JOB}/memory.limit_in_bytes": 8 * GIB,
            **quota("limited/below", -1),
            **quota("limited", 300_000, 50_000),
            **quota("other", 100_000),
        },
        (6, 8 * GIB),
    ),
    "v1 in a container without a namespace": (
        "4:memory:/docker/c0de\n2:cpu,cpuacct:/docker/c0de",
        v1("/docker/c0de"),
        {"memory/memory.limit_in_bytes": 2 * GIB, **quota("", 200_000)},
        (2, 2 * GIB),
    ),
    "v1 in a namespace, below a limited group": (
        "4:memory:/\n2:cpu,cpuacct:/",
        v1(),
        {
            "memory/memory.limit_in_bytes": UNLIMITED,
            "memory/memory.stat": f"rss 4096\nhierarchical_memory_limit {GIB}\ntotal_rss 4096",
        },
        (64, GIB),
    ),
    "nothing mounted": ("0::/", [], {}, MACHINE),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_cgroups(machine, name):
    *layout, expected = LAYOUTS[name]
    assert machine(*layout) == expected


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("CPUS_ON_NODE=8 MEM_PER_NODE=4096 TASK_PID=4100", (8, 4 * GIB)),
        ("CPUS_ON_NODE=8 CPUS_PER_TASK=1 MEM_PER_CPU=2048", (8, 16 * GIB)),  # sbatch --ntasks 8
        ("CPUS_ON_NODE=8 GPUS_ON_NODE=2 MEM_PER_GPU=1024", (8, 2 * GIB)),
        ("CPUS_ON_NODE=8 MEM_PER_NODE=0", (8, 32 * GIB)),  # --mem=0 asks for all
        ("CPUS_ON_NODE=40 MEM_PER_NODE=65536", (16, 32 * GIB)),
        ("CPUS_ON_NODE=8 MEM_PER_CPU=1024 MEM_PER_NODE=100", (8, 8 * GIB)),  # submitted by a small job
        ("CPUS_ON_NODE=8 MEM_PER_NODE=4096 TASK_PID=4099", (16, 32 * GIB)),  # the job has ended
        ("JOB_ID=7 CPUS_PER_TASK=2 MEM_PER_NODE=4096", (16, 32 * GIB)),  # salloc on a login node
        ("CPUS_ON_NODE=many MEM_PER_NODE=-4", (16, 32 * GIB)),
    ],
)
def test_slurms_variables(machine, monkeypatch, variables, expected):
    for variable in variables.split():
        monkeypatch.setenv(*f"SLURM_{variable}".split("="))
    assert machine("0::/", V2, {"cpu.max": "1600000 100000", "memory.max": 32 * GIB}) == expected


def test_a_system_without_cgroups(machine):
    assert (allowance.cores(), allowance.memory_bytes()) == MACHINE


def test_a_real_process_keeps_to_its_affinity():
    code = """
import os
from faceshard.pipeline.execute import allowance
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
print(allowance.cores(), allowance.memory_bytes())
"""
    cores, memory = map(int, subprocess.check_output([sys.executable, "-c", code]).split())
    assert cores == 1
    assert 2**28 < memory <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
