"""Starting a private Ray that only this machine can reach, or attaching to a cluster.

Ray reads its switches on import, so nothing may import it before `connect` has chosen.
"""

import contextlib
import functools
import logging
import os
import re
import secrets
import signal
import site
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from faceshard.errors import FaceshardError, UsageError

_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "off",  # or one report is sent to say that reports are off
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or under `uv run` each actor builds an environment
    "RAY_IGNORE_UNHANDLED_ERRORS": "1",  # or calls to an actor that was killed print tracebacks
}
_OBJECT_STORE_BYTES = 80 * 2**20  # Ray's minimum; only weights and receipts pass through
_LONGEST_TEMP_PATH = 20  # Ray's socket paths must fit in 107 bytes
_CONNECT_SECONDS = 10
_LAUNCHER_FILE = "ray_bootstrap_config.yaml"


def cluster_address(given: str | None) -> str | None:
    """None for a private Ray. A machine that `ray up` set up belongs to its cluster."""
    address = given or os.environ.get("RAY_ADDRESS")
    launcher = Path.home() / _LAUNCHER_FILE
    if not address and launcher.is_file() and b"cluster_name" in launcher.read_bytes():
        return "auto"
    return None if address == "local" else address or None


@contextlib.contextmanager
def connect(address: str | None, cpus: int, gpus: int) -> Iterator[dict[str, str]]:
    """Yields the environment that actors must restore. `cpus` and `gpus` size a private Ray."""
    os.environ.update(_QUIET)
    if address and address != "auto":
        _check_listening(address)
    with _scratch_folder() as scratch:
        if address is None:
            os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # binds every server to loopback
            os.environ["RAY_AUTH_TOKEN"] = _private_token()
        import ray

        try:
            if address is None:
                with _private_home(scratch), _without_services():
                    sizes = {"num_cpus": cpus, "num_gpus": gpus, "object_store_memory": _OBJECT_STORE_BYTES}
                    _init("local", scratch, include_dashboard=False, _temp_dir=scratch, **sizes)
            else:
                _init(address, scratch)
            yield {"HOME": str(Path.home())} if address is None else {}
        finally:
            ray.shutdown()


def _check_listening(address: str) -> None:
    """Ray itself would try for minutes."""
    found = re.fullmatch(r"\[?([\w.:-]+?)\]?:(\d{1,5})", address)
    if not found or int(found[2]) > 65535:
        raise UsageError("A Ray address is `auto` or the head's HOST:PORT, whose port is usually 6379.")
    try:
        socket.create_connection((found[1], int(found[2])), _CONNECT_SECONDS).close()
    except OSError as error:
        raise FaceshardError(f"Ray could not be reached at {address}: {error.strerror or error}.") from error


@contextlib.contextmanager
def _scratch_folder() -> Iterator[str]:
    """When this ends, so does every process that works in the folder."""
    root = tempfile.gettempdir()
    folder = os.path.realpath(
        tempfile.mkdtemp(prefix="fs-", dir=root if len(root) <= _LONGEST_TEMP_PATH else "/tmp")
    )
    reaper = [sys.executable, "-P", str(Path(__file__).with_name("reaper.py")), folder]
    with subprocess.Popen(reaper, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True):
        yield folder


@functools.cache
def _private_token() -> str:
    """One for the process, because Ray reads it only once."""
    return secrets.token_hex(32)


def _init(address: str, scratch: str, **options: Any) -> None:
    import ray

    on_terminate = signal.getsignal(signal.SIGTERM)
    try:
        # Ray puts the working folder first on each actor's path, where a `faceshard/` would hide ours.
        with contextlib.chdir(scratch):
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
    except Exception as error:
        what = "start" if address == "local" else f"be reached at {address}"
        raise FaceshardError(f"Ray could not {what}: {error}") from error
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_terminate)


@contextlib.contextmanager
def _without_services() -> Iterator[None]:
    """Leaves out the dashboard's server, the autoscaler and the log forwarder, which `ray.init` cannot.

    One machine needs none of them, and they take a third of its start-up.
    """
    from unittest.mock import DEFAULT, patch

    from ray._private.node import Node

    with patch.multiple(Node, start_api_server=DEFAULT, start_monitor=DEFAULT, start_log_monitor=DEFAULT):
        yield


@contextlib.contextmanager
def _private_home(scratch: str) -> Iterator[None]:
    """Ray asks the clouds' metadata servers where it runs, unless its home has a launcher's file."""
    Path(scratch, _LAUNCHER_FILE).write_text("{}")
    packages = str(Path(__file__).parents[3])
    inherited = [
        os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry
    ]
    installed = packages in (*site.getsitepackages(), site.getusersitepackages())
    changes = {
        "HOME": scratch,
        "PYTHONUSERBASE": site.getuserbase(),
        "PYTHONPATH": os.pathsep.join(inherited if installed else [packages, *inherited]),
    }
    before = {name: os.environ.get(name) for name in changes}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
