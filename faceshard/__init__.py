"""Build datasets of faces, and read them. Reading needs only pyarrow, NumPy and Pillow."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from faceshard.errors import DatasetError, FaceshardError, FeatureError, SourceError, UsageError

if TYPE_CHECKING:
    from faceshard import metrics
    from faceshard.dataset import Dataset, open
    from faceshard.flow import decode_flow, flow_colours
    from faceshard.pipeline.api import build
    from faceshard.pipeline.finder.face import Face
    from faceshard.pipeline.finder.finder import FaceFinder
    from faceshard.training.batches import Batches
    from faceshard.training.clips import Clips
    from faceshard.training.faces import Faces
    from faceshard.training.sequences import Sequences

__version__ = "0.3.0"
__all__ = [
    "Batches",
    "Clips",
    "Dataset",
    "DatasetError",
    "Face",
    "FaceFinder",
    "Faces",
    "FaceshardError",
    "FeatureError",
    "Sequences",
    "SourceError",
    "UsageError",
    "__version__",
    "build",
    "decode_flow",
    "flow_colours",
    "metrics",
    "open",
]
_HOMES = {
    "Batches": "training.batches",
    "Clips": "training.clips",
    "Dataset": "dataset",
    "Face": "pipeline.finder.face",
    "FaceFinder": "pipeline.finder.finder",
    "Faces": "training.faces",
    "Sequences": "training.sequences",
    "build": "pipeline.api",
    "decode_flow": "flow",
    "flow_colours": "flow",
    "open": "dataset",
}


def __getattr__(name: str) -> Any:
    """Import each name when it is first used, so that importing faceshard loads no other library."""
    if name in ("dataset", "flow", "metrics", "torch", "vocabulary"):
        return import_module(f"faceshard.{name}")
    if name in _HOMES:
        return getattr(import_module(f"faceshard.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'faceshard' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
