"""`faceshard.build`, which the `build` command calls too. The base install can import this module."""

import math
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

from faceshard.dataset import Dataset
from faceshard.errors import FaceshardError, UsageError, own_errors
from faceshard.pipeline.cli.terminal import print_lines, silenced
from faceshard.store.files import ArrowFiles
from faceshard.workers.switches import Shared, environment

if TYPE_CHECKING:
    from faceshard.pipeline.build import Request
    from faceshard.pipeline.execute.executor import Device, RunOptions
    from faceshard.pipeline.versions.record import RunRecord
    from faceshard.schemas.load import Settings
    from faceshard.schemas.recipe import Recipe

Location = str | os.PathLike[str]
Locations = Location | Iterable[Location]
MOST_WORKERS = 4096

_PLACE = re.compile(r"\s*(sources|out)\s*(=|$)", re.IGNORECASE)
_SET_BY_OPENCV = ("LD_LIBRARY_PATH", "QT_QPA_PLATFORM_PLUGIN_PATH", "QT_QPA_FONTDIR")  # as it is imported


@overload
def build(
    sources: Locations | None = None, out: Location | None = None, *, dry_run: Literal[True], **options: Any
) -> dict[str, Any]: ...
@overload
def build(sources: Locations | None = None, out: Location | None = None, **options: Any) -> Dataset: ...
def build(  # type: ignore[misc]  # the overloads do not repeat every option
    sources: Locations | None = None,
    out: Location | None = None,
    *,
    recipe: Location | Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | Sequence[str] | None = None,
    labels: Locations | None = None,
    list: Location | None = None,
    models: Location | None = None,
    workers: int | None = None,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    address: str | None = None,
    dry_run: bool = False,
    strict: bool = False,
    force: bool = False,
    retry_failed: bool = False,
    rehash: bool = False,
    stall_timeout: float = 120.0,
    actor_memory: float = 8.0,
    quiet: bool = False,
) -> Dataset | dict[str, Any]:
    """Create a dataset, or bring one up to date with its sources, and return it opened.

    This does what `faceshard build` does, in a script, a thread or a notebook. A script needs no main guard.
    A file that cannot be read does not stop the build: it is listed in `dataset.run["problems"]`.

    Args:
        sources: one or several files, folders or `s3://` prefixes, searched at any depth. The default is the
            recipe's `sources`.
        out: the dataset's folder or `s3://` prefix. The default is the recipe's `out`.
        recipe: a built-in name, a YAML file, or a dict with the same keys. The default is `FACESHARD_RECIPE`,
            or else the dataset's own recipe, or `faces` for a new dataset.
        settings: changes to the recipe, such as `{"faces.size": 96}`. The value `"default"` resets a key.
        labels: one or several files or folders of labels. Give them on every run.
        list: a table of `path`, `start_time` and `end_time` that names the files and stretches to build.
        models: a folder to take the weights from. The default is `FACESHARD_MODELS`, or else the cache.
        workers: the number of actors, by default as many as the cores and memory allow. 0 works in this
            process, where a file that crashes the decoder ends the program.
        device: `auto` uses any GPU beside the cores, `cuda` raises an error without one, and `cpu` uses none.
        address: a Ray cluster to attach to, as `auto` or `HOST:PORT`, or `local` for child processes. The
            default is the Ray that this program has started, or else `RAY_ADDRESS`, or else child processes.
        dry_run: work out what would happen, write nothing, and return the run's report in place of a dataset.
        strict: raise an error if a source is partial, failed or mismatches its labels, or an entry of the
            list gives nothing. The version is still committed.
        force: commit even if a table, the splits, or most sources or labels would be lost.
        retry_failed: also retry undecodable and partial files.
        rehash: tell changed files by their content, and not by size and time.
        stall_timeout: the seconds without progress after which an actor is replaced.
        actor_memory: the GiB of memory above which an actor is replaced.
        quiet: show no progress, messages or summary.

    Returns:
        The dataset at the version that this run left. Its `run` is the run's report as a dict, with
        `outcome`, `changes`, `problems`, `findings`, `label_notes` and the lines of the `summary`.

    Raises:
        UsageError: a path, option or setting is wrong.
        FeatureError: a feature's model cannot be used, or its code failed.
        FaceshardError: anything else kept the run from its end. The last version stays intact.
    """
    with own_errors(), keeping_the_environment, silenced(quiet):
        from faceshard.pipeline import build as building
        from faceshard.pipeline.cli.summary import build_summary, plan_summary
        from faceshard.workers.storage import s3
        from faceshard.workers.storage.locate import open_store

        s3.client.cache_clear()  # a notebook may have changed the AWS settings since its last build
        changes = checked_settings(settings)
        named = named_recipe(os.environ.get("FACESHARD_RECIPE") if recipe is None else recipe, changes)
        models = models or os.environ.get("FACESHARD_MODELS")
        request = building.Request(
            *_places(sources, out, named, changes),
            recipe=named,
            models=Path(_path(models, "models")) if models else None,
            run=_run_options(workers, device, address, stall_timeout, actor_memory),
            force=force,
            retry_failed=retry_failed,
            rehash=rehash,
            settings=changes,
            labels=_paths(labels, "labels"),
            listed=None if list is None else _path(list, "list"),
        )
        if dry_run:
            record, plan, explanation = building.dry_run(request)
            record.outcome = "planned"
            report = _reported(record, [*plan_summary(record, plan), *explanation])
            if record.error:
                raise FaceshardError(record.error)
            return report
        record = building.build(request)
        report = _reported(record, build_summary(record))
        _check_outcome(record, request, strict=strict)
        # On S3, the reader's own client connects only when it is used, which the command never does.
        dataset = Dataset(open_store(record.dataset), record.version)
        dataset.storage, dataset.run = ArrowFiles(record.dataset), report
        return dataset


@Shared
def keeping_the_environment() -> Iterator[None]:
    path = list(sys.path)  # finding a feature's module may add its folder
    with environment({name: os.environ.get(name) for name in _SET_BY_OPENCV}):
        yield
    sys.path[:] = path


def _path(given: object, option: str) -> str:
    text = os.fsdecode(given) if isinstance(given, str | bytes | os.PathLike) else None
    if text is None or "\0" in text:
        raise UsageError(f"{option} takes a path, not {given!r:.100}.")
    return text


def _paths(given: object, option: str) -> list[str]:
    if given is None:
        return []
    several = given if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]
    return [_path(each, option) for each in several]


def checked_settings(given: object) -> "Settings":
    if isinstance(given, Mapping):
        return given
    if given is None or (isinstance(given, list | tuple) and all(isinstance(each, str) for each in given)):
        return given or ()
    raise UsageError(f'settings takes a dict such as {{"faces.size": 96}}, not {given!r:.100}.')


def check_device(device: object) -> None:
    if device not in ("auto", "cpu", "cuda"):
        raise UsageError(f"device is 'auto', 'cpu' or 'cuda', not {device!r}.")


def named_recipe(given: object, settings: "Settings") -> "Recipe | None":
    from faceshard.schemas.load import load_recipe

    if given is None or given == "":
        return None
    return load_recipe(given if isinstance(given, Mapping) else _path(given, "recipe"), settings)


def _places(
    sources: object, out: object, recipe: "Recipe | None", settings: "Settings"
) -> tuple[list[str], str]:
    """Return the sources and the dataset, from the arguments or else from the recipe and the settings."""
    from faceshard.schemas.load import load_recipe

    recipe = recipe or load_recipe(
        "faces",
        {key: value for key, value in settings.items() if _PLACE.match(str(key))}
        if isinstance(settings, Mapping)
        else [each for each in settings if _PLACE.match(each)],
    )
    paths = list(recipe.sources) if sources is None else _paths(sources, "sources")
    place = recipe.out if out is None else _path(out, "out")
    if not paths or not place:
        raise UsageError(
            f"No {'--out' if paths else 'source'} given. Run `faceshard build SOURCE... --out DATASET`, "
            "or put `sources` and `out` in a recipe and name it with --recipe or FACESHARD_RECIPE."
        )
    return paths, place


def _run_options(
    workers: int | None, device: "Device", address: str | None, stall_timeout: float, actor_memory: float
) -> "RunOptions":
    from faceshard.pipeline.execute.executor import RunOptions

    if workers is not None and not (isinstance(workers, Integral) and 0 <= workers <= MOST_WORKERS):
        raise UsageError(f"workers takes a whole number from 0 to {MOST_WORKERS}, not {workers!r}.")
    check_device(device)
    if not isinstance(address, str | None):
        raise UsageError(f"address is 'auto', 'local' or 'HOST:PORT', not {address!r}.")
    for name, value, least in (("stall_timeout", stall_timeout, 1), ("actor_memory", actor_memory, 0.25)):
        if not isinstance(value, Real) or math.isnan(value) or value < least:
            raise UsageError(f"{name} takes a number of at least {least}, not {value!r}.")
    if workers == 0 and address:
        raise UsageError("--workers 0 works without Ray, so it cannot be combined with --address.")
    return RunOptions(workers and int(workers), device, address, stall_timeout, actor_memory)


def _reported(record: "RunRecord", summary: Iterable[str]) -> dict[str, Any]:
    """Print the summary, and return the report with its lines."""
    lines = list(summary)
    print_lines(lines)
    return asdict(record) | {"summary": lines}


def _check_outcome(record: "RunRecord", request: "Request", *, strict: bool) -> None:
    if record.problems and not (record.sources["ok"] or record.sources["partial"]):
        first = record.problems[0]
        raise FaceshardError(f"No source could be read. The first is {first.source}: {first.error}")
    if record.tables.get("clips") == 0 and not record.faces:
        raise FaceshardError("No source gave a clip. Photos and duplicates give none.")
    if not strict:
        return
    if bad := len(record.problems) + len(record.unlisted_folders) + len(record.unreadable_references):
        raise FaceshardError(f"--strict: {bad:,} of the sources could not be read whole.")
    if record.list_notes:
        raise FaceshardError(f"--strict: some entries of {request.listed} gave nothing.")
    if bad := sum(each.status == "mismatch" for each in record.findings):
        raise FaceshardError(f"--strict: the labels of {bad:,} of the sources do not match their frames.")
