"""A detector's files, as the driver hands them to actors."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DetectorModel:
    """`name` is for messages."""

    name: str
    onnx: bytes
