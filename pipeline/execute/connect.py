"""Starting a private Ray that only this machine can reach, or attaching to a cluster.

Ray reads its switches when it is imported, so nothing may import it before `connect` has set them.
"""

import functools
import logging
import os
import re
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, chdir, closing, contextmanager
from pathlib import Path

from faceshard.errors import FaceshardError, UsageError

_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "off",  # otherwise one report is sent, to say that reports are off
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # otherwise each actor builds an environment under `uv run`
    "RAY_IGNORE_UNHANDLED_ERRORS": "1",  # otherwise calls to an actor that was killed print tracebacks
}
_LONGEST_TEMP_PATH = 20  # Ray's socket paths must fit in 107 bytes
_CONNECT_SECONDS = 10


def cluster_address(given: str | None) -> str | None:
    """Return the address to attach to, or None for a private Ray. A head that `ray up` set up attaches."""
    address = given or os.environ.get("RAY_ADDRESS")
    launcher = Path.home() / "ray_bootstrap_config.yaml"
    if not address and launcher.is_file() and b"cluster_name" in launcher.read_bytes():
        return "auto"
    return None if address == "local" else address or None


@contextmanager
def connect(address: str | None, cpus: int, gpus: int) -> Iterator[None]:
    """Attach to the cluster at `address` or, if that is None, start a private Ray with `cpus` and `gpus`."""
    os.environ.update(_QUIET)
    if address is None:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # binds every server to loopback
        os.environ["RAY_AUTH_TOKEN"] = _private_token()
    elif address != "auto":
        _check_listening(address)
    with _scratch_folder() as scratch, ExitStack() as exits:
        import ray

        from faceshard.pipeline.execute.head import PrivateHead

        on_terminate = signal.getsignal(signal.SIGTERM)  # `ray.init` replaces it
        try:
            # Ray puts the working folder first on each actor's path, where a `faceshard/` would hide ours.
            with chdir(scratch):
                head = address or exits.enter_context(closing(PrivateHead(scratch, cpus, gpus))).address
                exits.callback(ray.shutdown)
                ray.init(head, logging_level=logging.ERROR, log_to_driver=False)
        except Exception as error:
            what = f"be reached at {address}" if address else "start"
            raise FaceshardError(f"Ray could not {what}: {error}") from error
        finally:
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, on_terminate)
        yield


def _check_listening(address: str) -> None:
    """Fail at once if nothing listens at the address. Ray itself would keep trying for minutes."""
    found = re.fullmatch(r"\[?([\w.:-]+?)\]?:(\d{1,5})", address)
    if not found or int(found[2]) > 65535:
        raise UsageError("A Ray address is `auto` or the head's HOST:PORT, whose port is usually 6379.")
    try:
        socket.create_connection((found[1], int(found[2])), _CONNECT_SECONDS).close()
    except OSError as error:
        raise FaceshardError(f"Ray could not be reached at {address}: {error.strerror or error}.") from error


@contextmanager
def _scratch_folder() -> Iterator[str]:
    """Make a temporary folder. Afterwards the reaper ends every process that works in it, and deletes it."""
    root = tempfile.gettempdir()
    folder = os.path.realpath(
        tempfile.mkdtemp(prefix="fs-", dir=root if len(root) <= _LONGEST_TEMP_PATH else "/tmp")
    )
    reaper = [sys.executable, "-P", str(Path(__file__).with_name("reaper.py")), folder]
    with subprocess.Popen(reaper, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True):
        yield folder


@functools.cache
def _private_token() -> str:
    """Return the same random token throughout this process, because Ray reads it only once."""
    return secrets.token_hex(32)
