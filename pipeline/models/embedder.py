"""Getting ResNet-50's weights. Only the driver does, since compute nodes are often offline."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from faceshard.pipeline.cli.terminal import is_watched
from faceshard.pipeline.models import WeightsUnavailableError
from faceshard.workers.storage.cache import cache_folder

NAME = "resnet50.a1_in1k"
REPOSITORY = f"timm/{NAME}"
FILE = "model.safetensors"
SHA256 = "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb"
BYTES = 102_469_840
LICENCE = "Apache-2.0"
_REVISION = "767268603ca0cb0bfe326fa87277f19c419566ef"
_ADDRESS = f"https://huggingface.co/{REPOSITORY}/resolve/{_REVISION}/{FILE}"
_OR_DO_WITHOUT = "Or build without de-duplication: --set dedup.enabled=false."


def embedding_model(folder: Path | None) -> bytes:
    """The ONNX graph, from the weights in `folder`, or else from the hub's."""
    from safetensors.numpy import load_file

    from faceshard.pipeline.models.resnet import resnet50  # slow to import, and most runs find nothing to do

    if folder is None:
        path = fetch(cache_folder())
    elif not _is_published(path := weights_path(folder)):
        fault = "is not the published file: its SHA-256 differs" if path.is_file() else "is missing"
        raise WeightsUnavailableError(
            f"{path} {fault}. Download it from {_ADDRESS} and put it there, "
            f"or leave out --models. {_OR_DO_WITHOUT}"
        )
    return resnet50(load_file(path))


def weights_path(folder: Path) -> Path:
    """Where the weights are, or belong. Many models publish a file of this name, hence the subfolder."""
    own, loose = folder / NAME / FILE, folder / FILE
    return loose if loose.is_file() and not own.is_file() else own


def fetch(folder: Path) -> Path:
    """Downloads the weights into `folder`, unless they are there."""
    if _is_published(path := weights_path(folder)):
        return path
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", str(int(not is_watched())))
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url
    from huggingface_hub.errors import HfHubHTTPError

    path = folder / NAME / FILE
    try:
        # The download would spend 25 s retrying a hub that cannot be reached. A busy one is worth that.
        with suppress(HfHubHTTPError):
            get_hf_file_metadata(hf_hub_url(REPOSITORY, FILE, revision=_REVISION))
        hf_hub_download(
            REPOSITORY, FILE, revision=_REVISION, local_dir=path.parent, force_download=path.exists()
        )
    except Exception as error:  # its HTTP and Xet clients each have their own, which change by version
        cause = _cause(error.__cause__ or error)
    else:
        if _is_published(path):
            return path
        cause = "the file there has another SHA-256"
    raise WeightsUnavailableError(
        f"The weights {REPOSITORY} could not be downloaded: {cause}.\n"
        f"Fetch {_ADDRESS} elsewhere, then put it in {path.parent},\n"
        f"or in any folder that you name with --models. {_OR_DO_WITHOUT}"
    )


def _cause(error: BaseException) -> str:
    """Not its message, which may hold a mirror's address with a password."""
    if (response := getattr(error, "response", None)) is not None:
        return f"HTTP {response.status_code}"
    return getattr(error, "strerror", None) or type(error).__name__


def _is_published(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == SHA256
