"""Getting the detector's weights. Only the driver does, since compute nodes are often offline."""

from pipeline.weights.choose import Weights
from pipeline.weights.fetch import WeightsUnavailableError, cache_folder

__all__ = ["Weights", "WeightsUnavailableError", "cache_folder"]
