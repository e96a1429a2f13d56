"""The `faceshard` command, put together from the other modules in this folder."""

from typing import Annotated

import typer
from typer import Option

import faceshard
from faceshard.pipeline.cli import build, demo, doctor, export, look, models, score, upkeep

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)


def _show_version(asked: bool) -> None:
    if asked:
        print(faceshard.__version__)
        raise typer.Exit


@app.callback()
def _main(
    _: Annotated[bool, Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Turn videos and photos into shards of faces, clips and labels for training."""


for _commands in (build, demo, look, upkeep, export, score, models, doctor):
    app.add_typer(_commands.app)
