"""From `detector.model` to the files that it stands for."""

import hashlib
import os
from pathlib import Path

from faceshard.errors import UsageError
from faceshard.pipeline.models.archive import MAX_MODEL_BYTES
from faceshard.pipeline.models.catalogue import MODELS, SSH_CHECKPOINT, SSH_FILE
from faceshard.pipeline.models.fetch import WeightsUnavailableError, obtain
from faceshard.schemas.sections.detector import DEFAULT_MODEL, FAMILY_OF, DetectorRecipe, as_name
from faceshard.workers.detect.model import DetectorModel
from faceshard.workers.storage.cache import cache_folder


class Weights:
    """A published model by name, or the user's own ONNX file. Nothing is fetched before `load`.

    Attributes:
        sha256: of the file; or of two hashes, when the default detector lends its landmarks.
        is_pinned: it is a published file, whose hash shows that it is right.
    """

    def __init__(self, recipe: DetectorRecipe, folder: Path | None) -> None:
        check_folder(folder)
        self._recipe, self._folder = recipe, folder
        self._own, self._borrows = _own_file(recipe, folder), False
        self.is_pinned = self._own is None
        if self._own is None:
            self.sha256 = MODELS[as_name(recipe.model)].sha256
            return
        if self._own.stat().st_size > MAX_MODEL_BYTES:
            raise UsageError(f"{self._own} is past the limit of 2 GiB for a model.")
        self._data = self._own.read_bytes()
        self.sha256 = hashlib.sha256(self._data).hexdigest()
        if recipe.family != "retinaface":
            from faceshard.workers.detect import contract  # slow to import

            self._borrows = not contract.has_landmarks(
                contract.parse(str(self._own), self._data, recipe.family).graph
            )
        if self._borrows:
            self.sha256 = hashlib.sha256(f"{self.sha256} {MODELS[DEFAULT_MODEL].sha256}".encode()).hexdigest()

    def load(self) -> DetectorModel:
        recipe = self._recipe
        data = self._data if self._own else obtain(MODELS[as_name(recipe.model)], self._folder)
        lender = Weights(DetectorRecipe(), self._folder).load() if self._borrows else None
        return DetectorModel(str(self._own or recipe.model), data, recipe.family, recipe.mean, lender)


def check_folder(folder: Path | None) -> None:
    if folder is not None and not folder.is_dir():
        raise UsageError(f"--models {folder}: no such folder. Give the folder that holds the ONNX file.")


def ssh_path(folder: Path | None) -> Path:
    return (folder or cache_folder()) / SSH_FILE


def _own_file(recipe: DetectorRecipe, folder: Path | None) -> Path | None:
    """None for a model whose hash is pinned."""
    path, name = Path(os.path.expanduser(recipe.model)), as_name(recipe.model)
    if path.is_file():
        return path
    if name not in FAMILY_OF:
        if folder and (folder / path).is_file():
            return folder / path
        raise UsageError(
            f"detector.model {recipe.model!r} is neither an ONNX file nor one of {', '.join(FAMILY_OF)}."
        )
    if FAMILY_OF[name] != recipe.family:
        raise UsageError(
            f"detector.model {name} is of the family {FAMILY_OF[name]}, but detector.family is "
            f"{recipe.family}. Set detector.family={FAMILY_OF[name]}, or choose another model."
        )
    if name in MODELS:
        return None
    if not (path := ssh_path(folder)).is_file():
        instead = {"family": "retinaface", "model": DEFAULT_MODEL}
        changes = [
            f"--set detector.{key}={instead[key]}" for key in instead if key in recipe.model_fields_set
        ]
        raise WeightsUnavailableError(
            f"This recipe finds faces with SSH, and its weights, {path}, are missing. To get them:\n"
            f"  faceshard models download ssh{f' --models {folder}' if folder else ''}\n"
            f"or fetch {SSH_CHECKPOINT.public[0]} yourself, then:\n"
            f"  faceshard models convert {SSH_CHECKPOINT.file} --out {path}\n"
            f"To use RetinaFace instead, whose crops differ: {' '.join(changes)}"
        )
    return path
