"""Faults for real processes. Python loads this when its folder is on PYTHONPATH.

Opening a source named crash.*, hang.*, hog.* or slow.* does that, and bug.* raises an error as a bug
would. Opening wait.* adds the process's id to FAULT_FOLDER/.waiting, and waits. A file .hurry beside the
source ends the slowness or the wait. Only files below FAULT_FOLDER count. After `kill_at(N)`,
the process is killed just before its Nth change to such a file.
"""

import mmap
import os
import signal
import sys
import tempfile
import time

_folder = os.environ.get("FAULT_FOLDER", "\0")
_countdown = 0
_hoard = []


def kill_at(change):
    global _countdown
    _countdown = change


def _hook(event, arguments):
    global _countdown
    if event in ("os.rename", "os.link", "os.remove") and str(arguments[0]).startswith(_folder):
        _countdown -= 1
        if _countdown == 0:
            os.kill(os.getpid(), signal.SIGKILL)
    if event != "open" or not str(arguments[0]).startswith(_folder):
        return
    fault = os.path.basename(arguments[0]).split(".")[0]
    hurry = os.path.join(os.path.dirname(arguments[0]), ".hurry")
    if fault == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    elif fault == "bug":
        raise ZeroDivisionError("a slip of ours")
    elif fault == "hang":
        os.kill(os.getpid(), signal.SIGSTOP)
    elif fault == "hog":
        with tempfile.TemporaryFile() as file:  # each mapping counts as memory, and takes no time to fill
            file.write(bytes(2**23))
            file.flush()
            flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
            _hoard.extend(mmap.mmap(file.fileno(), 0, flags) for _ in range(128))
        time.sleep(600)
    elif fault.startswith("slow") and not os.path.exists(hurry):
        time.sleep(0.25)
    elif fault == "wait":
        print(os.getpid(), file=open(os.path.join(_folder, ".waiting"), "a"), flush=True)  # noqa: SIM115
        while not os.path.exists(hurry):
            time.sleep(0.05)


sys.addaudithook(_hook)
if os.environ.get("PRETEND_CUDA"):
    import pretend_cuda  # noqa: F401
