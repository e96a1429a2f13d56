"""The models' weights. Only the driver gets them, since compute nodes are often offline."""

from faceshard.pipeline.models.choose import Weights
from faceshard.pipeline.models.fetch import WeightsUnavailableError

__all__ = ["Weights", "WeightsUnavailableError"]
