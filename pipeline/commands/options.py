"""What several commands share."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pipeline.progress import printable

DatasetArgument = Annotated[str, Argument(metavar="DATASET", help="A folder or an s3:// prefix.")]
VersionOption = Annotated[int | None, Option(min=1, metavar="N", help="Another version than the latest.")]
DryRunOption = Annotated[bool, Option("--dry-run", help="Show what would happen, and change nothing.")]
ModelsOption = Annotated[
    Path | None,
    Option(envvar="FACESHARD_MODELS", metavar="DIR", help="Take the weights from here, not from the hub."),
]


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        print(printable(line))
