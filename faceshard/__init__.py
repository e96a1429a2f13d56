"""Read the datasets that faceshard builds. Needs neither Ray nor ONNX Runtime."""

from faceshard.dataset import Dataset, open
from faceshard.errors import DatasetError, FaceshardError
from faceshard.flow import decode_flow

__version__ = "0.1.0"
__all__ = ["Dataset", "DatasetError", "FaceshardError", "__version__", "decode_flow", "open"]
