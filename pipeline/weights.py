"""Getting the detector's weights. Only the driver does, since compute nodes are often offline."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

from faceshard.errors import FaceshardError, UsageError
from pipeline.progress import is_watched
from schemas.sections.detector import DetectorRecipe
from workers.detect.model import DetectorModel

_PUBLISHER = "https://github.com/yakhyo/uniface/releases/download/weights"
_MIRROR = "https://huggingface.co/yakhyo/uniface-weights/resolve/main"
_TIMEOUT_SECONDS = 20


class WeightsUnavailableError(FaceshardError):
    pass


@dataclass(frozen=True)
class PublishedModel:
    file: str
    sha256: str
    mirror_file: str

    def addresses(self) -> list[str]:
        """`FACESHARD_HUB` names a server with the published files, to use instead of the public ones."""
        if hub := os.environ.get("FACESHARD_HUB"):
            return [f"{base.rstrip('/')}/{self.file}" for base in hub.split(",")]
        return [f"{_PUBLISHER}/{self.file}", f"{_MIRROR}/{self.mirror_file}"]


MODELS = {
    model.file.removesuffix(".onnx"): model
    for model in (
        PublishedModel(
            "retinaface_mv1_0.25.onnx",
            "b7a7acab55e104dce6f32cdfff929bd83946da5cd869b9e2e9bdffafd1b7e4a5",
            "retinaface_mnet025.onnx",
        ),
        PublishedModel(
            "retinaface_mv2.onnx",
            "3ca44c045651cabeed1193a1fae8946ad1f3a55da8fa74b341feab5a8319f757",
            "retinaface_mnet_v2.onnx",
        ),
        PublishedModel(
            "retinaface_r34.onnx",
            "bd0263dc2a465d32859555cb1741f2d98991eb0053696e8ee33fec583d30e630",
            "retinaface_r34.onnx",
        ),
        PublishedModel(
            "retinaface_r50.onnx",
            "905eac744dc165dbcd62960938a191de3fecea6bef198fb1c5e13e690bc6a828",
            "retinaface_r50.onnx",
        ),
    )
}


class Weights:
    """A published model by name, or the user's own ONNX file. Nothing is fetched before `load`."""

    def __init__(self, recipe: DetectorRecipe, folder: Path | None) -> None:
        model = recipe.model
        if folder is not None and not folder.is_dir():
            raise UsageError(f"--models {folder}: no such folder. Give the folder that holds the ONNX file.")
        self.name, self._folder = model, folder
        self._own = Path(model).expanduser()
        self._published = None if self._own.is_file() else MODELS.get(model.lower().removesuffix(".onnx"))
        if self._published:
            self.sha256 = self._published.sha256
            return
        if folder and not self._own.is_file():
            self._own = folder / model
        if not self._own.is_file():
            raise UsageError(
                f"detector.model {model!r} is neither an ONNX file nor one of {', '.join(MODELS)}."
            )
        self.sha256 = hashlib.sha256(self._own.read_bytes()).hexdigest()

    def load(self) -> DetectorModel:
        return DetectorModel(self.name, self._read())

    def _read(self) -> bytes:
        if self._published is None:
            return self._own.read_bytes()
        if self._folder is None:
            return _download(self._published).read_bytes()
        path, address = self._folder / self._published.file, _public(self._published.addresses()[0])
        if not path.is_file():
            raise WeightsUnavailableError(f"{path} is missing. Download it from {address} and put it there.")
        data = path.read_bytes()
        if hashlib.sha256(data).hexdigest() != self.sha256:
            raise WeightsUnavailableError(
                f"{path} is not the published file: its SHA-256 differs. Download it again from {address}."
            )
        return data


def cache_folder() -> Path:
    return Path(os.environ.get("FACESHARD_CACHE") or user_cache_path("faceshard"))


def _download(model: PublishedModel) -> Path:
    import pooch  # slow to import, and most runs find nothing to do

    pooch.get_logger().setLevel("WARNING")
    folder = cache_folder()
    failures = []
    for address in model.addresses():
        downloader = pooch.HTTPDownloader(progressbar=is_watched(), timeout=_TIMEOUT_SECONDS)
        try:
            return Path(
                pooch.retrieve(address, f"sha256:{model.sha256}", model.file, folder, downloader=downloader)
            )
        except (OSError, ValueError) as error:
            failures.append(f"  {_public(address)}: {_cause(error)}")
    raise WeightsUnavailableError(
        "\n".join(
            [
                f"The weights {model.file} could not be downloaded:",
                *failures,
                f"Fetch the file from {_public(model.addresses()[0])} elsewhere, then put it in {folder},",
                "or in any folder that you name with --models.",
            ]
        )
    )


def _cause(error: Exception) -> str:
    import requests

    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"HTTP {error.response.status_code}"
    if isinstance(error, requests.RequestException):
        return f"no connection ({type(error).__name__})"
    return "the file there has another SHA-256" if isinstance(error, ValueError) else str(error)


def _public(address: str) -> str:
    """Without a user name and password."""
    scheme, _, rest = address.partition("://")
    return f"{scheme}://{rest.rpartition('@')[2]}"
