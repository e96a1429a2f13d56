"""The commands that show a dataset, or what a recipe would make of a video."""

from pathlib import Path
from posixpath import basename
from typing import Annotated

import typer
from typer import Option

from faceshard.location import normalised
from pipeline.commands.options import DatasetArgument, VersionOption, print_lines

app = typer.Typer()


@app.command()
def report(
    dataset: DatasetArgument,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="The page to write. Default: NAME-report.html, here.")
    ] = None,
    version: VersionOption = None,
) -> None:
    """Write one HTML page that shows a dataset and says what to fix."""
    from pipeline.page.write import verdict, write_page

    out = out or Path(f"{basename(normalised(dataset))}-report.html")
    findings = write_page(dataset, out, version)
    print_lines([verdict(findings), *(f"  {each.level:6} {each.fact}" for each in findings), f"Open {out}"])
