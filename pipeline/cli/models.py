"""`faceshard models`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from faceshard.errors import UsageError
from faceshard.pipeline.cli.options import ModelsOption, print_lines
from faceshard.pipeline.models.choose import check_folder
from faceshard.pipeline.models.stock import entries, needed, stock
from faceshard.schemas.sections.detector import DEFAULT_MODEL
from faceshard.workers.storage.cache import save

app = typer.Typer()
_group = typer.Typer()
app.add_typer(_group, name="models")


@_group.callback(invoke_without_command=True)
def _list(
    context: typer.Context,
    models: ModelsOption = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """List, download or convert the models' weights."""
    context.obj = models
    if context.invoked_subcommand:
        return
    check_folder(models)
    if as_json:
        print(json.dumps([asdict(entry) for entry in entries(models)], indent=1, default=str))
        return
    rows = [("Model", "Family", "Download", "Licence", "Present")] + [
        (each.name, each.family, f"{each.download_megabytes:g} MB", each.licence, str(each.path or "no"))
        for each in entries(models)
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print_lines("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


@_group.command()
def download(
    context: typer.Context,
    names: Annotated[
        list[str] | None, Argument(metavar="[NAME]...", help=f"Default: {DEFAULT_MODEL}.")
    ] = None,
    models: Annotated[
        Path | None, Option(metavar="DIR", help="Put them here, not in FACESHARD_MODELS or the cache.")
    ] = None,
) -> None:
    """Download models now. The folder then serves as --models on a machine without internet."""
    for name in needed(names or [DEFAULT_MODEL]):
        print_lines([f"{name}: {stock(name, models or context.obj)}"])


@_group.command()
def convert(
    checkpoint: Annotated[
        Path, Argument(help="Its .params or -symbol.json file, their prefix, or a folder or zip with both.")
    ],
    out: Annotated[Path | None, Option(metavar="FILE", help="Default: PREFIX.onnx, here.")] = None,
    force: Annotated[bool, Option("--force", help="Replace a different file of that name.")] = False,
) -> None:
    """Turn an MXNet checkpoint of SSH into ONNX. MXNet is not needed."""
    from faceshard.pipeline.models.convert import checkpoint as mxnet  # slow to import

    prefix, data = mxnet.convert(checkpoint)
    path = out if out and not out.is_dir() else Path(out or "", f"{prefix}.onnx")
    if path.exists() and not force and path.read_bytes() != data:
        raise UsageError(f"{path} exists. Give another --out, or --force to replace it.")
    save(data, path)
    print_lines([f"Wrote {path}. Use it with --set detector.family=ssh --set detector.model={path}"])
