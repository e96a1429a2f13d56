"""A script that ends a private Ray when its driver ends, however that happens. Run as `reaper.py FOLDER`.

Without it, Ray's agents would outlive a `kill -9` of the driver. They rewrite their command lines, so this
script finds them by their working folder, which is the scratch folder of that one run.
"""

import os
import shutil
import sys
import time
from contextlib import suppress

import psutil


def reap(folder: str) -> None:
    driver = os.getppid()
    sys.stdin.read()  # returns when the driver closes the pipe, or dies
    for _ in range(50):  # a process may be starting another as it is killed
        left = [
            each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == folder and each.pid != driver
        ]
        if not left:
            break
        for process in left:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.05)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    reap(sys.argv[1])
