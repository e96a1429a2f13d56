"""Read the datasets that faceshard builds. Needs neither Ray nor ONNX Runtime."""

from faceshard.dataset import Dataset, open
from faceshard.errors import DatasetError, FaceshardError

__version__ = "0.1.0"
__all__ = ["Dataset", "DatasetError", "FaceshardError", "__version__", "open"]
