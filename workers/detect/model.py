"""A detector's file. The driver imports this, so it must not load OpenCV or ONNX Runtime."""

from dataclasses import dataclass

from faceshard.schemas.sections.detector import Family

Mean = tuple[float, float, float]  # red, green and blue


@dataclass(frozen=True)
class DetectorModel:
    """A detector's file, as the driver hands it to actors."""

    name: str  # what messages call it
    onnx: bytes
    family: Family = "retinaface"
    mean: Mean | None = None  # replaces the family's mean colour
    landmarker: "DetectorModel | None" = None  # gives five points to the boxes of a model that has none
