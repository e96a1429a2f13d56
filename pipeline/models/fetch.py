"""Finding a published model on this machine, or downloading it."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from faceshard.errors import FaceshardError, UsageError
from faceshard.pipeline.cli.terminal import is_watched
from faceshard.pipeline.models.archive import read_member
from faceshard.pipeline.models.catalogue import MODELS, PublishedModel
from faceshard.workers.storage.cache import cache_folder, save

_TIMEOUT_SECONDS = 20


class WeightsUnavailableError(FaceshardError):
    pass


def obtain(model: PublishedModel, folder: Path | None) -> bytes:
    """With a `folder` nothing is downloaded."""
    if found := find(model, folder):
        return found[1]
    if folder is None:
        return download(model, cache_folder())
    raise WeightsUnavailableError(
        _impostor(model, folder)
        or f"{folder / model.file} is missing. Download it from {_source(model)} and put it there, "
        f"or run `faceshard models download {model.name} --models {folder}`."
    )


def find(model: PublishedModel, folder: Path | None) -> tuple[Path, bytes] | None:
    """The first copy with the right content, in `folder` or else the cache, or in insightface's folder."""
    for path in _candidates(model, folder):
        if (data := _verified(path, model)) is not None:
            return path, data
    return None


def download(model: PublishedModel, folder: Path, remedy: str | None = None) -> bytes:
    """Leaves `model.file` in `folder`, whole or not at all."""
    import pooch  # slow to import, and most runs find nothing to do

    pooch.get_logger().setLevel("WARNING")
    folder.mkdir(parents=True, exist_ok=True)
    failures = []
    for address in model.addresses():
        downloader = pooch.HTTPDownloader(progressbar=is_watched(), timeout=_TIMEOUT_SECONDS)
        name = model.archive if model.archive and address.endswith(model.archive) else model.file
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            try:
                path = Path(pooch.retrieve(address, None, name, scratch, downloader=downloader))
            except OSError as error:
                failures.append(f"  {_public(address)}: {_cause(error)}")
                continue
            if (data := _verified(path, model)) is not None:
                save(data, folder / model.file)
                return data
        failures.append(f"  {_public(address)}: the file there has another SHA-256")
    lines = [
        f"The weights {model.file} could not be downloaded:",
        *failures,
        f"Fetch the file from {_source(model)} elsewhere, then",
        remedy or f"put it in {folder}, or in any folder that you name with --models.",
        _impostor(model, folder),
    ]
    raise WeightsUnavailableError("\n".join(filter(None, lines)))


def _candidates(model: PublishedModel, folder: Path | None) -> Iterator[Path]:
    root = folder or cache_folder()
    places = [root / model.file]
    if model.archive:
        # Two packs hold one detector, and some archives unpack into a second folder of their name.
        packs = [each for each in MODELS.values() if each.sha256 == model.sha256]
        places += [
            base / place
            for base in (root, root / "models", Path(os.path.expanduser("~/.insightface/models")))
            for pack in packs
            for place in (*(f"{pack.name}/" * depth + pack.file for depth in range(3)), f"{pack.name}.zip")
        ]
    return (path for path in places if os.path.isfile(path) and os.access(path, os.R_OK))


def _verified(path: Path, model: PublishedModel) -> bytes | None:
    try:
        if model.archive and path.suffix == ".zip":
            data = read_member(path, *(each.file for each in MODELS.values() if each.sha256 == model.sha256))
        else:
            data = path.read_bytes()
    except UsageError:
        return None
    return data if hashlib.sha256(data).hexdigest() == model.sha256 else None


def _impostor(model: PublishedModel, folder: Path) -> str | None:
    """About a file that has the model's name, when none has its content."""
    for path in _candidates(model, folder):
        return (
            f"{path} is not the published file: its SHA-256 differs. "
            f"Download it again from {_source(model)}, or give its path as detector.model."
        )
    return None


def _source(model: PublishedModel) -> str:
    return _public(model.addresses()[0])


def _cause(error: OSError) -> str:
    import requests

    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"HTTP {error.response.status_code}"
    return (
        f"no connection ({type(error).__name__})"
        if isinstance(error, requests.RequestException)
        else str(error)
    )


def _public(address: str) -> str:
    """Without a user name and password."""
    scheme, _, rest = address.partition("://")
    return f"{scheme}://{rest.rpartition('@')[2]}"
