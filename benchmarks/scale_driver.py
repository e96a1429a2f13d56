"""Run the `faceshard` command for `benchmarks.scale`, and tell it when to kill a node.

A line of output asks for a node's death, and is `true` if its actor should briefly outlive it. The command
then waits for a line of input, so that even a short phase loses a node. The last line says what it used.
"""

import json
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

from faceshard.pipeline.cli.entry import main
from faceshard.pipeline.execute.backlog import Backlog
from faceshard.workers.tasks.messages import Task

_TASKS_PER_DEATH = 25  # of each kind, from its second task on, or from its only one

if __name__ == "__main__":
    answers, sys.stdout = sys.stdout, sys.stderr
    taken, lost = Counter[str](), Counter[str]()
    take, lose = Backlog.take, Backlog.lose

    def watched_take(backlog: Backlog) -> Task | None:
        if task := take(backlog):
            taken[kind := type(task).__name__] += 1
            deaths, since = divmod(taken[kind] - 2, _TASKS_PER_DEATH)
            if not since or taken[kind] == len(backlog) == 1:
                print(json.dumps(deaths > 0 and deaths % 2 == 1), file=answers, flush=True)
                sys.stdin.readline()
        return task

    def watched_lose(backlog: Backlog, task: Task, *arguments: Any, **options: Any) -> None:
        lost[type(task).__name__] += 1
        lose(backlog, task, *arguments, **options)

    Backlog.take, Backlog.lose = watched_take, watched_lose  # type: ignore[assignment]
    status = main()
    # `getrusage` would include the peak of the process that started this one.
    peak = 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    used = {"seconds": time.process_time(), "memory": peak, "taken": taken, "lost": lost}
    print(json.dumps(used), file=answers, flush=True)
    sys.exit(status)
