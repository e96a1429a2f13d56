"""Listing the models on this machine, and getting models ahead of a build."""

from pathlib import Path

from faceshard.errors import UsageError
from faceshard.pipeline.models.catalogue import MODELS, Published
from faceshard.pipeline.models.fetch import as_onnx, download, find
from faceshard.schemas.sections.detector import as_name
from faceshard.workers.storage.cache import cache_folder, save


def kept_path(model: Published, folder: Path | None) -> Path:
    """Return where a download of the model belongs, in `folder` or else in the cache."""
    return (folder or cache_folder()) / (model.kept_as or model.file)


def locate(model: Published, folder: Path | None) -> Path | None:
    """Return the file that a build would take the model from, or None if there is none."""
    if model.kept_as:
        return path if (path := kept_path(model, folder)).is_file() else None
    return found[0] if (found := find(model, folder)) else None


def needed(typed: list[str]) -> list[Published]:
    """Return the models that the user named, followed by the models that they need."""
    names = [as_name(each) for each in typed]
    for name in names:
        if name not in MODELS:
            raise UsageError(f"No model is named {name!r}. There are {', '.join(MODELS)}.")
    names += [other for name in names for other in MODELS[name].needs]
    return [MODELS[name] for name in dict.fromkeys(names)]


def stock(model: Published, folder: Path | None) -> Path:
    """Put a model in `folder` or the cache, even if it is elsewhere too, so that the folder can be copied."""
    root, path = folder or cache_folder(), kept_path(model, folder)
    if (present := locate(model, folder)) and present in (path, root / path.name):
        return present
    if folder and path.exists():  # it may be someone's own training
        raise UsageError(f"{path} is not the published file. Move it away, or name another folder.")
    found = find(model, folder) or find(model, None)
    data = found[1] if found else download(model, root)
    save(as_onnx(model, data) if model.kept_as else data, path)
    return path
