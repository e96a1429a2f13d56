"""The batch scripts that we ship, on a real Slurm of three nodes that pre-empts, requeues and loses them."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from faceshard.pipeline import build as building
from faceshard.workers.storage.locate import open_store
from tests import media
from tests.assets import MODELS
from tests.helpers import QUICK, ROOT, build, has_namespaces, last_run, needs, rows, wait_until

PATH = f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin"
PATIENCE = 240


class Slurm:
    """A client of the Slurm that `slurm.sh` runs as the process `init`."""

    def __init__(self, folder, init, environment):
        self.folder, self.init, self.environment = folder, init, environment

    def __call__(self, *words, **environment):
        inside = ["nsenter", f"--target={self.init.pid}", "--net", "--mount", "--uts", "--pid", "--wd"]
        environment = self.environment | environment
        return subprocess.check_output([*inside, *map(str, words)], env=environment, text=True).strip()

    def submit(self, script, options, sources, out):
        arguments = [sources, "--out", out, "--models", MODELS, *QUICK, "--device=cpu", "--stall-timeout=900"]
        words = ["sbatch", "--parsable", *options.split(), ROOT / "slurm" / script, *arguments]
        return self(*words, FAULT_FOLDER=str(sources))

    def show(self, job, *names):
        fields = dict(re.findall(r"(\w+)=(\S*)", self("scontrol", "show", "job", job)))
        return " ".join(fields[name] for name in names)

    def log(self, job):
        return (self.folder / f"slurm-{job}.out").read_text()

    def until(self, job, condition):
        """Wait for something that must happen before the job ends."""

        def has_happened():
            has_ended = self.show(job, "JobState") in ("COMPLETED", "FAILED", "CANCELLED")
            happened = condition()
            assert happened or not has_ended, self.log(job)
            time.sleep(0.2)
            return happened

        wait_until(has_happened, PATIENCE)

    def until_state(self, job, state):
        self.until(job, lambda: self.show(job, "JobState") == state)

    def pre_empt(self, job):
        """Take the job's first node for an urgent job, which keeps it."""
        node = self.show(job, "BatchHost")
        urgent = ["sbatch", "--parsable", "--partition=urgent", f"--nodelist={node}", "--exclusive"]
        first = self(*urgent, "--wrap=sleep 3600")
        if self.show(job, "Partition") == "gentle":
            # Slurm looks for the end of a grace time twice a minute, and whenever a new job wants the node.
            self.until(job, lambda: "A node was lost" in self.log(job) or self.show(job, "Restarts") == "1")
            self("scancel", first)
            self(*urgent, "--begin=now+2", "--wrap=sleep 3600")
        self.until_state(job, "PENDING")
        return node

    def restart(self, job):
        """Spare a requeued job its two minutes' wait. Its old credential covers the second of its end."""
        time.sleep(1.1)
        self("scontrol", "update", f"JobId={job}", "StartTime=now")

    def processes(self, job):
        """Return the job's processes, each with its environment."""
        found = {}
        for process in self.init.children(recursive=True):
            with suppress(psutil.Error):
                if (environment := process.environ()).get("SLURM_JOB_ID") == job:
                    found[process] = environment
        return found


@pytest.fixture
def slurm(tmp_path, quiet_ray):
    tools = ("slurmctld", "slurmd", "sbatch", "munged", "ip", "nsenter")
    is_installed = all(shutil.which(tool, path=PATH) for tool in tools)
    needs(is_installed and has_namespaces() and os.geteuid() == 0, "root, Slurm, munge and ip")
    (folder := tmp_path / "slurm").mkdir()
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        environment = {
            "PATH": PATH,
            "HOME": quiet_ray["HOME"],
            "PYTHONPATH": f"{Path(__file__).parent / 'faults'}:{ROOT}",
            "SLURM_CONF": str(folder / "slurm.conf"),
            "RAY_TMPDIR": scratch,
            "RAY_AUTH_MODE": "disabled",  # the job must not follow this
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_health_check_period_ms": "300",  # by default, Ray takes 20 s to declare a node dead
            "FACESHARD_CACHE": os.environ["FACESHARD_CACHE"],
        }
        private = ["unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
        words = [*private, "bash", Path(__file__).with_name("slurm.sh")]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(words, cwd=folder, env=environment, **pipes) as daemons:
            assert daemons.stdout.readline() == "ready\n"
            yield Slurm(folder, psutil.Process(daemons.pid).children()[0], environment)


@pytest.fixture
def sources(archive):
    """Four sources, and two small ones that come last and hold their actors until the test hurries."""
    for shift in (1, 2):
        media.face_photo(archive / f"wait.{shift}.jpg", shift)
    media.face_photo(archive / "c.png")
    (archive / "c.jpg").unlink()
    return archive.rename(archive.with_name("my videos"))


def waiting(sources):
    """Return how many actors have so far reached a source that holds them."""
    return len(set((sources / ".waiting").read_text().split())) if (sources / ".waiting").exists() else 0


def finish(slurm, job, sources, out):
    """Let the job end, and check that it did only what was left, to the same rows as an undisturbed build."""
    (sources / ".hurry").touch()
    slurm.until_state(job, "COMPLETED")
    record = last_run(out)
    assert (record["resumed"], record["frames_processed"], record["problems"]) == (4, 2, [])
    assert not slurm.processes(job)
    build(sources, out.with_name("undisturbed"))
    assert rows(out) == rows(out.with_name("undisturbed"))


def test_one_node_resumes_after_pre_emption_and_its_time_limit(slurm, sources, tmp_path):
    out = tmp_path / "my $faces"
    job = slurm.submit("one-node.sh", "--cpus-per-task=1 --mem=8G", sources, out)
    slurm.until(job, lambda: waiting(sources))
    first = slurm.pre_empt(job)
    assert (last_run(out)["outcome"], last_run(out)["problems"]) == ("stopped", [])

    slurm.restart(job)
    slurm.until(job, lambda: waiting(sources) == 2)
    assert slurm.show(job, "BatchHost") != first
    slurm("scancel", "--batch", "--signal=USR1", job)  # Slurm looks at time limits only twice a minute
    slurm.until_state(job, "PENDING")

    slurm.restart(job)
    finish(slurm, job, sources, out)
    assert slurm.show(job, "Restarts", "ExitCode") == "2 0:0"
    assert last_run(out)["actors"] == 1  # the machine has more cores, and nothing keeps the job from them
    assert slurm.log(job).count("Stopped. The dataset is intact") == 2


def test_several_nodes_resume_after_pre_emption_and_outlive_a_node(slurm, sources, tmp_path):
    out, scratch = tmp_path / "my $faces", Path(slurm.environment["RAY_TMPDIR"])
    options = "--partition=gentle --nodes=2 --cpus-per-task=1 --mem=8G --gpus=3"
    job = slurm.submit("several-nodes.sh", options, sources, out)
    slurm.until(job, lambda: waiting(sources) == 2)

    processes = slurm.processes(job)
    commands = {}
    for process in processes:
        with suppress(psutil.Error):
            commands[process] = " ".join(process.cmdline())
    raylets = [process for process, command in commands.items() if "/raylet " in command]
    sizes = [dict(re.findall(r"\b(CPU|GPU|memory),(\d+)", commands[each])) for each in raylets]
    assert sorted((size["CPU"], size["GPU"]) for size in sizes) == [("1", "1"), ("1", "2")]
    assert sorted(int(size["memory"]) / 2**30 for size in sizes) == [6, 7]  # the driver needs some too
    ((mode, token),) = {
        (processes[each]["RAY_AUTH_MODE"], processes[each]["RAY_AUTH_TOKEN"]) for each in raylets
    }
    assert (mode, len(token)) == ("token", 64)
    assert token not in " ".join(commands.values()) + slurm.log(job)
    assert [folder.stat().st_mode & 0o777 for folder in scratch.iterdir()] == [0o700] * 2
    # The dashboard's server would call out, and its agents would serve metrics without asking for the token.
    assert not list(scratch.glob("*/*/*/logs/dashboard.*"))
    listeners = slurm("ss", "--no-header", "--listening", "--tcp", "--numeric", "--processes").splitlines()
    ports = [int(line.split()[3].rpartition(":")[2]) for line in listeners if '"slurm' not in line]
    assert min(ports) >= int(slurm("cat", "/proc/sys/net/ipv4/ip_local_port_range").split()[0])
    assert not [line for line in listeners if "Dashboard" in line]

    first = slurm.pre_empt(job)
    assert (last_run(out)["outcome"], last_run(out)["problems"]) == ("stopped", [])
    assert not slurm.processes(job)

    (sources / ".waiting").unlink()
    slurm.restart(job)
    slurm.until(job, lambda: waiting(sources) == 2)
    (lost,) = {"n1", "n2", "n3"} - {first, slurm.show(job, "BatchHost")}
    for process, environment in slurm.processes(job).items():
        if environment["SLURMD_NODENAME"] == lost:
            with suppress(psutil.Error):
                process.send_signal(signal.SIGKILL)
    slurm("scontrol", "update", f"NodeName={lost}", "State=down", "Reason=lost")
    finish(slurm, job, sources, out)
    assert slurm.show(job, "Restarts", "ExitCode") == "1 0:0"
    assert "Warning" not in slurm.log(job)
    assert slurm.log(job).count("Attaching to Ray at 127.0.0.2:") == 2  # the address that Slurm uses
    assert len(list(scratch.iterdir())) == 1  # only the killed node could not remove its folder


def test_an_error_or_scancel_ends_the_job(slurm, sources, out):
    scripts = "one-node.sh", "several-nodes.sh"
    wrong = [slurm.submit(script, "--mem=8G", sources / "missing", out) for script in scripts]
    job = slurm.submit("one-node.sh", "--mem=8G", sources, out)
    slurm.until(job, lambda: waiting(sources))
    slurm("scancel", job)
    slurm.until_state(job, "CANCELLED")
    assert (slurm.show(job, "Restarts"), last_run(out)["outcome"]) == ("0", "stopped")
    for each in wrong:
        slurm.until_state(each, "FAILED")
        assert slurm.show(each, "Restarts", "ExitCode") == "0 2:0"
        assert "missing" in slurm.log(each)


def test_only_a_requeued_job_waits_for_the_lock(archive, out, monkeypatch):
    build(archive / "c.jpg", out)
    lock = open_store(str(out)).lock()
    lock.__enter__()
    assert "Another run is writing" in build(archive / "c.jpg", out, expect=1).err
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    with monkeypatch.context() as patch:
        patch.setattr(building, "_LOCK_SECONDS", 0)
        assert "Another run is writing" in build(archive / "c.jpg", out, expect=1).err
    monkeypatch.setattr(time, "sleep", lambda _: lock.__exit__(None, None, None))
    assert "Waiting up to 300 s" in build(archive / "c.jpg", out).err
