"""The commands and their options."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

import faceshard
from faceshard.errors import FaceshardError, UsageError
from pipeline import build as building
from pipeline.execute.executor import Device, RunOptions
from pipeline.forget import forget as forget_sources
from pipeline.info import describe, info_lines
from pipeline.progress import printable
from pipeline.state import existing_versions, read_manifest
from pipeline.summary import build_summary, plan_summary, size
from pipeline.vacuum import vacuum as vacuum_dataset
from pipeline.verify import verify as verify_dataset
from pipeline.weights import WeightsUnavailableError
from schemas.load import load_recipe
from workers.store.locate import open_store

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)

_DEFAULTS = RunOptions()
DatasetArgument = Annotated[str, Argument(metavar="DATASET", help="A folder or an s3:// prefix.")]
VersionOption = Annotated[int | None, Option(min=1, metavar="N", help="Another version than the latest.")]
DryRunOption = Annotated[bool, Option("--dry-run", help="Show what would happen, and change nothing.")]
ModelsOption = Annotated[
    Path | None,
    Option(envvar="FACESHARD_MODELS", metavar="DIR", help="Take the weights from here, not from the hub."),
]


def _print(lines: Iterable[str]) -> None:
    for line in lines:
        print(printable(line))


def _show_version(asked: bool) -> None:
    if asked:
        print(faceshard.__version__)
        raise typer.Exit


@app.callback()
def _main(
    _: Annotated[bool, Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Turn videos and photos into aligned face shards for training."""


@app.command()
def build(
    sources: Annotated[
        list[str] | None,
        Argument(metavar="[SOURCE]...", help="Files, folders or s3:// prefixes, searched at any depth."),
    ] = None,
    out: Annotated[str | None, Option(metavar="DATASET", help="The dataset to create or update.")] = None,
    recipe: Annotated[
        str,
        Option(envvar="FACESHARD_RECIPE", metavar="NAME|FILE", help="The settings that shape the output."),
    ] = "faces",
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Override a recipe key, such as faces.size=96."),
    ] = None,
    models: ModelsOption = None,
    workers: Annotated[
        int | None,
        Option(min=0, max=4096, metavar="N", help="Actors. Default: one per core. 0 works without Ray."),
    ] = None,
    device: Annotated[
        Device, Option(case_sensitive=False, help="cuda fails rather than use the CPU.")
    ] = "auto",
    address: Annotated[
        str | None, Option(metavar="RAY", help="A cluster to attach to: auto or HOST:PORT.")
    ] = None,
    dry_run: DryRunOption = False,
    strict: Annotated[
        bool, Option("--strict", help="Exit with 1 if any source is partial or failed.")
    ] = False,
    force: Annotated[bool, Option("--force", help="Commit even if most sources are gone or fail.")] = False,
    retry_failed: Annotated[
        bool, Option("--retry-failed", help="Also retry undecodable and partial files.")
    ] = False,
    rehash: Annotated[
        bool, Option("--rehash", help="Tell changed files by content, not size and time.")
    ] = False,
    stall_timeout: Annotated[
        float, Option(min=1, metavar="SECONDS", help="Replace an actor that makes no progress for this long.")
    ] = _DEFAULTS.stall_seconds,
    actor_memory: Annotated[
        float, Option(min=0.25, metavar="GIB", help="Replace an actor that takes more memory than this.")
    ] = _DEFAULTS.actor_memory_gib,
) -> None:
    """Create a dataset, or bring one up to date with its sources."""
    loaded = load_recipe(recipe, settings or ())
    sources, out = sources or list(loaded.sources), out or loaded.out
    if not sources or not out:
        raise UsageError(
            f"No {'--out' if sources else 'source'} given. Run `faceshard build SOURCE... --out DATASET`, "
            "or put `sources` and `out` in a recipe and name it with --recipe or FACESHARD_RECIPE."
        )
    if workers == 0 and address:
        raise UsageError("--workers 0 works without Ray, so it cannot be combined with --address.")
    run = RunOptions(workers, device, address, stall_timeout, actor_memory)
    request = building.Request(sources, out, loaded, models, run, force, retry_failed, rehash)
    if dry_run:
        report, plan = building.dry_run(request)
        _print(plan_summary(report, plan))
        if report.error:
            raise FaceshardError(report.error)
        return
    report = building.build(request)
    _print(build_summary(report))
    if report.problems and not report.frames:
        raise FaceshardError("No source could be read.")
    if strict and (bad := len(report.problems) + len(report.unlisted_folders)):
        raise FaceshardError(f"--strict: {bad:,} of the sources could not be read whole.")


@app.command()
def info(
    dataset: DatasetArgument,
    version: VersionOption = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show a dataset's tables, bad sources, recipe and versions."""
    described = describe(open_store(dataset), version)
    _print([json.dumps(described, indent=1)] if as_json else info_lines(described))


@app.command()
def verify(dataset: DatasetArgument, version: VersionOption = None) -> None:
    """Check every shard's checksum, row count and keys."""
    checked, damage = verify_dataset(open_store(dataset), version)
    _print(f"{key} {cause}" for key, cause in damage)
    if damage:
        raise FaceshardError(f"Version {checked} is damaged. The next build makes a sound version.")
    print(f"Version {checked} is sound.")


@app.command()
def files(
    dataset: DatasetArgument,
    table: Annotated[Literal["sources", "frames", "faces"], Option(help="The table to list.")] = "faces",
    version: VersionOption = None,
) -> None:
    """Print the Parquet files of one version of a table, for any reader."""
    store = open_store(dataset)
    latest = existing_versions(store, version)[-1]
    _print(f"{store.location}/{shard.key}" for shard in read_manifest(store, version or latest).shards(table))


@app.command()
def vacuum(
    dataset: DatasetArgument,
    keep: Annotated[int, Option(min=1, metavar="N", help="Always keep the latest N versions.")] = 2,
    older_than: Annotated[
        float, Option(min=0, max=36500, metavar="DAYS", help="Keep versions replaced less long ago.")
    ] = 14,
    pin: Annotated[list[int] | None, Option(metavar="N", help="Keep this version too. Repeatable.")] = None,
    dry_run: DryRunOption = False,
) -> None:
    """Delete old versions, and the shards that only they use."""
    freed = vacuum_dataset(open_store(dataset), keep=keep, days=older_than, pinned=pin or (), dry_run=dry_run)
    versions = ", ".join(map(str, freed.versions)) or "none"
    print(f"{'Would free' if dry_run else 'Freed'} {size(freed.bytes)}. Versions deleted: {versions}.")


@app.command()
def forget(
    dataset: DatasetArgument,
    names: Annotated[list[str], Argument(metavar="SOURCE...", help="Names, as in the sources table.")],
    dry_run: DryRunOption = False,
) -> None:
    """Erase sources from every version at once, and keep later builds from adding them again."""
    erased = forget_sources(open_store(dataset), names, dry_run=dry_run)
    _print(f"{'Would erase' if dry_run else 'Erased'} {name} from every version." for name in erased)


@app.command()
def demo(
    out: Annotated[Path, Option(metavar="DIR", help="Where the videos and the dataset go.")] = Path(
        "faceshard-demo"
    ),
    models: ModelsOption = None,
) -> None:
    """Make three short videos and build a dataset from them."""
    from pipeline.demo import make_videos, write_sheet

    videos, dataset, sheet = make_videos(out), out / "dataset", out / "faces.png"
    print(f"The demo's videos are in {videos}", flush=True)
    request = building.Request([str(videos)], str(dataset), models=models)
    try:
        report = building.build(request)
    except WeightsUnavailableError as error:
        if models:
            raise
        _print([f"\nNo faces were detected, because the detector's weights are missing.\n{error}"])
        print("Then run `make demo MODELS=DIR` or `faceshard demo --models DIR`.\n")
        _print(plan_summary(*building.dry_run(request)))
        return
    _print(build_summary(report))
    write_sheet(dataset, sheet)
    print(f"\nLook at {sheet}: a row for each track, aligned on the left and cropped on the right.")
    print(f"The Parquet tables are in {dataset}; `faceshard info {dataset}` describes them.")
