"""Getting the detector's weights. Only the driver does, since compute nodes are often offline."""

from faceshard.pipeline.weights.choose import Weights
from faceshard.pipeline.weights.fetch import WeightsUnavailableError

__all__ = ["Weights", "WeightsUnavailableError"]
