"""Every model that a recipe can name: which are here, and getting them ahead of a build."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from faceshard.errors import UsageError
from faceshard.pipeline.models import embedder as resnet
from faceshard.pipeline.models.catalogue import MODELS, SSH_CHECKPOINT
from faceshard.pipeline.models.choose import ssh_path
from faceshard.pipeline.models.fetch import download, find
from faceshard.schemas.sections.detector import DEFAULT_MODEL, FAMILY_OF, as_name
from faceshard.workers.storage.cache import cache_folder, save


@dataclass(frozen=True)
class Entry:
    """`path` is where a build would take it from, or None if it is not here."""

    name: str
    family: str
    download_megabytes: float
    licence: str
    path: Path | None


def entries(folder: Path | None) -> Iterator[Entry]:
    for model in MODELS.values():
        found = find(model, folder)
        yield Entry(model.name, FAMILY_OF[model.name], model.megabytes, model.licence, found and found[0])
    ssh, embedder = ssh_path(folder), resnet.weights_path(folder or cache_folder())
    yield Entry(
        "ssh", "ssh", SSH_CHECKPOINT.megabytes, SSH_CHECKPOINT.licence, ssh if ssh.is_file() else None
    )
    megabytes = round(resnet.BYTES / 1e6)
    yield Entry(
        resnet.NAME, "duplicates", megabytes, resnet.LICENCE, embedder if embedder.is_file() else None
    )


def needed(typed: list[str]) -> list[str]:
    """The names, with the model that lends SSH its landmarks."""
    names, known = [as_name(each) for each in typed], [*FAMILY_OF, resnet.NAME]
    for name in names:
        if name not in known:
            raise UsageError(f"No model is named {name!r}. There are {', '.join(known)}.")
    return list(dict.fromkeys(names + [DEFAULT_MODEL] * ("ssh" in names)))


def stock(name: str, folder: Path | None) -> Path:
    """Puts a model in `folder` itself, or the cache, so that the folder can be copied to another machine."""
    root = folder or cache_folder()
    if name == resnet.NAME:
        return resnet.fetch(root)
    if name == "ssh":
        return _stock_ssh(ssh_path(folder))
    model = MODELS[name]
    path, found = root / model.file, find(model, folder)
    if found and found[0] == path:
        return path
    if folder and path.exists():  # it may be someone's own training
        raise UsageError(f"{path} is not the published file. Move it away, or name another folder.")
    if found := found or find(model, None):
        save(found[1], path)
    else:
        download(model, root)
    return path


def _stock_ssh(path: Path) -> Path:
    from faceshard.pipeline.models.convert.checkpoint import convert  # slow to import

    if not path.is_file():
        with tempfile.TemporaryDirectory() as scratch:
            found = find(SSH_CHECKPOINT, path.parent)
            if not found:
                remedy = f"run `faceshard models convert {SSH_CHECKPOINT.file} --out {path}`."
                download(SSH_CHECKPOINT, Path(scratch), remedy)
            save(convert(found[0] if found else Path(scratch, SSH_CHECKPOINT.file))[1], path)
    return path
