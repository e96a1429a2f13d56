"""The `faceshard` command's entry: turns errors and signals into one line and an exit status."""

import os
import signal
from collections.abc import Sequence

from faceshard.errors import FaceshardError, UsageError
from faceshard.pipeline.cli.terminal import error_lines, say

_JOB_MODULES = {"av", "cv2", "onnx", "onnxruntime", "pydantic", "ray", "rich", "typer", "yaml", "numpy"}


def main(arguments: Sequence[str] | None = None) -> int:
    # Before NumPy loads, and inherited by the actors of a private Ray: one thread to a process.
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(name, "1")
    stopped_by = [signal.SIGINT]

    def terminate(*_: object) -> None:
        stopped_by.append(signal.SIGTERM)
        raise KeyboardInterrupt  # the one exception that passes cleanly through Ray's waits

    signal.signal(signal.SIGTERM, terminate)
    try:
        from faceshard.pipeline.cli.app import app

        app(arguments, prog_name="faceshard")
    except SystemExit as ending:
        if ending.code == 128 + signal.SIGINT:  # Typer's answer to Ctrl-C
            return _stopped(stopped_by[-1])
        return int(ending.code or 0)
    except KeyboardInterrupt:
        return _stopped(stopped_by[-1])
    except (FaceshardError, OSError) as error:
        return _fail(error, 2 if isinstance(error, UsageError) else 1)
    except ModuleNotFoundError as error:
        if error.name not in _JOB_MODULES:
            raise
        return _fail(
            FaceshardError(f"{error.name} is missing. The commands need faceshard[cpu] or faceshard[gpu]."), 1
        )
    return 0


def _fail(error: Exception, status: int) -> int:
    for number, line in enumerate(error_lines(error)):
        say(line if number else f"Error: {line}")
    return status


def _stopped(number: int) -> int:
    say("Stopped. The dataset is intact, and a build resumes where it was.")
    return 128 + number
