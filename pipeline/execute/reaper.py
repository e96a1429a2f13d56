"""Ends a private Ray when its driver does, however that happens. Run as `reaper.py FOLDER`.

After `kill -9` of the driver, Ray's agents would live on. They rewrite their command lines, so
they are known by their working folder, which is that one run's scratch folder.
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
