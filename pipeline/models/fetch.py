"""Finding a published file on this machine, or downloading it. Every copy is checked against its hash."""

import hashlib
import os
import pkgutil
from pathlib import Path

from faceshard.errors import FaceshardError, UsageError
from faceshard.pipeline.models.archive import read_bz2, read_member
from faceshard.pipeline.models.catalogue import MODELS, Published
from faceshard.pipeline.models.transfer import partial_file, transfer
from faceshard.schemas.sections.detector import FAMILY_OF
from faceshard.workers.storage.cache import cache_folder, save


class WeightsUnavailableError(FaceshardError):
    """A published file is not on this machine, and cannot or may not be downloaded."""

    has_lines = True


def load_onnx(name: str, folder: Path | None) -> bytes:
    """Return a model of the catalogue as ONNX. With a `folder`, nothing is downloaded."""
    return as_onnx(MODELS[name], obtain(MODELS[name], folder))


def as_onnx(model: Published, data: bytes) -> bytes:
    return pkgutil.resolve_name(model.converter)(data) if model.converter else data


def obtain(model: Published, folder: Path | None) -> bytes:
    """Return the published file from `folder`. Without a folder, use the cache and download into it."""
    if found := find(model, folder):
        return found[1]
    if folder is None:
        save(data := download(model, cache_folder()), cache_folder() / model.file)
        return data
    missing = (
        f"{folder / model.file} is missing. Download it from {_source(model)} and put it there, "
        f"or run `faceshard models download {model.name} --models {folder}`."
    )
    raise _unavailable(model, folder, _wrong_file(model, folder) or missing)


def find(model: Published, folder: Path | None) -> tuple[Path, bytes] | None:
    """Return the path and bytes of the first true copy in `folder`, or in the cache if none is given."""
    for path in _candidates(model, folder or cache_folder()):
        if (data := _verified(path, model, path.name)) is not None:
            return path, data
    return None


def download(model: Published, folder: Path) -> bytes:
    """Return the file from the first address that has it. `folder` is where the caller will keep it."""
    folder.mkdir(parents=True, exist_ok=True)
    failures = []
    for address in model.addresses():
        if isinstance(found := _download_from(address, model, folder), bytes):
            return found
        failures.append(f"  {_without_password(address)}: {found}")
    raise _unavailable(
        model,
        folder,
        f"{model.file} could not be downloaded:",
        *failures,
        f"Fetch the file from {_source(model)} elsewhere, put it in {(folder / model.file).parent}",
        "or in any folder that you name with --models, and try again.",
        _wrong_file(model, folder),
    )


def _download_from(address: str, model: Published, folder: Path) -> bytes | str:
    """Return the model's bytes, or the cause of the failure. A download that broke off stays in `folder`."""
    name = model.archive if model.archive and address.endswith(model.archive) else "download"
    with partial_file(folder / f".{model.sha256[:16]}.{name}.part") as file:
        for _ in range(2):  # pieces do not fit together if the file changed between them
            failure, in_one_piece = transfer(address, file, model.name)
            if failure:
                return failure
            data = _verified(Path(file.name), model, name)
            file.truncate(0)
            if data is not None or in_one_piece:
                break
    return "the file there has another SHA-256" if data is None else data


def _candidates(model: Published, folder: Path) -> list[Path]:
    """Return the readable files that have a name under which the model may have been stored."""
    places = [folder / model.file, folder / Path(model.file).name]
    for base in (folder, folder / "models", Path(os.path.expanduser("~/.insightface/models"))):
        for archive, file in _archives(model).items():
            # Some of insightface's archives unpack into a second folder of their own name.
            pack = Path(archive).stem
            places += [base / file, base / pack / file, base / pack / pack / file, base / archive]
    return [path for path in dict.fromkeys(places) if os.path.isfile(path) and os.access(path, os.R_OK)]


def _archives(model: Published) -> dict[str, str]:
    """Return each archive that holds the model, with its name there. Two packs can hold one detector."""
    alike = (each for each in MODELS.values() if each.sha256 == model.sha256)
    return {archive: each.file for each in alike for archive in each.archives}


def _verified(path: Path, model: Published, name: str) -> bytes | None:
    """Return the model's bytes from a file or its archive, or None if they are not the published ones."""
    archives = _archives(model)
    try:
        if name not in archives:
            data = path.read_bytes()
        else:
            data = read_bz2(path) if name.endswith(".bz2") else read_member(path, *archives.values())
    except UsageError:
        return None
    return data if hashlib.sha256(data).hexdigest() == model.sha256 else None


def _wrong_file(model: Published, folder: Path) -> str | None:
    """Describe a file that has the model's name. Call this only when no true copy was found."""
    if not (paths := _candidates(model, folder)):
        return None
    setting = "people.model" if model.threshold else "detector.model" if model.name in FAMILY_OF else None
    own = f", or give its path as {setting}" if setting and not model.converter else ""
    again = f"Download it again from {_source(model)}{own}."
    return f"{paths[0]} is not the published file: its SHA-256 differs. {again}"


def _unavailable(model: Published, folder: Path, *lines: str | None) -> WeightsUnavailableError:
    return WeightsUnavailableError("\n".join(filter(None, (*lines, model.advice.format(folder=folder)))))


def _source(model: Published) -> str:
    return _without_password(model.addresses()[0])


def _without_password(address: str) -> str:
    scheme, separator, rest = address.partition("://")
    return f"{scheme}://{rest.rpartition('@')[2]}" if separator else address.rpartition("@")[2]
