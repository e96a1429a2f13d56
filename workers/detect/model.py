"""A detector's files, as the driver hands them to actors."""

from dataclasses import dataclass

from faceshard.schemas.sections.detector import Family


@dataclass(frozen=True)
class DetectorModel:
    """Attributes:
    name: for messages.
    mean: red, green and blue, in place of the family's.
    landmarker: gives five points to the boxes of a model that has none.
    """

    name: str
    onnx: bytes
    family: Family = "retinaface"
    mean: tuple[float, float, float] | None = None
    landmarker: "DetectorModel | None" = None
