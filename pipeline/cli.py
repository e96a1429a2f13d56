"""The command line."""

import importlib
import pkgutil
from typing import Annotated

import typer
from typer import Option

import faceshard
from pipeline import commands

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
    """Turn videos and photos into aligned face shards for training."""


for _module in pkgutil.iter_modules(commands.__path__):
    if _module.name != "options":
        app.add_typer(importlib.import_module(f"pipeline.commands.{_module.name}").app)
