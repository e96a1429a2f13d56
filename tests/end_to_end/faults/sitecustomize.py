"""Faults for real processes. Python loads this when its folder is on PYTHONPATH.

Opening a source named crash.*, hang.*, hog.* or slow.* does that, and bug.* raises an error as a bug
would. With FAULT_KILL_AT=N, the process is killed just before its Nth change to a file below FAULT_FOLDER.
"""

import os
import signal
import sys
import time

_folder = os.environ.get("FAULT_FOLDER", "\0")
_countdown = int(os.environ.get("FAULT_KILL_AT", "0"))
_hoard = []


def _hook(event, arguments):
    global _countdown
    if event in ("os.rename", "os.link", "os.remove") and str(arguments[0]).startswith(_folder):
        _countdown -= 1
        if _countdown == 0:
            os.kill(os.getpid(), signal.SIGKILL)
    if event != "open" or not str(arguments[0]).startswith(_folder):
        return
    fault = os.path.basename(arguments[0]).split(".")[0]
    if fault == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    elif fault == "bug":
        raise ZeroDivisionError("a slip of ours")
    elif fault == "hang":
        os.kill(os.getpid(), signal.SIGSTOP)
    elif fault == "hog":
        _hoard.append(b"x" * 2**30)
        time.sleep(600)
    elif fault.startswith("slow"):
        time.sleep(0.25)


sys.addaudithook(_hook)
