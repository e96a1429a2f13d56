"""Read the labelled photos, and load the detectors to try on them, that a command line names."""

import argparse
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from faceshard.errors import FaceshardError, UsageError
from faceshard.pipeline.models import Weights
from faceshard.schemas.load import load_recipe
from faceshard.schemas.recipe import Recipe
from faceshard.workers.decode.limits import BadSource
from faceshard.workers.decode.photo import Photo
from faceshard.workers.decode.picture import Pixels
from faceshard.workers.detect.detector import Detector
from faceshard.workers.detect.faces import LANDMARKS, Face
from faceshard.workers.detect.load import load_detector
from faceshard.workers.inference.runtime import CPU

ALIGNED = 0.2
"""The landmark error below which a face counts as aligned."""


def _has_area(box: list[float]) -> list[float]:
    if box[2] <= box[0] or box[3] <= box[1]:
        raise ValueError("should be x1, y1, x2, y2, not a corner and a size")
    return box


def _has_two_eyes(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    if points[0] == points[1]:
        raise ValueError("should start with two different eyes; leave it out where they are unknown")
    return points


class LabelledFace(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)
    box: Annotated[list[float], Field(min_length=4, max_length=4), AfterValidator(_has_area)]
    landmarks5: (
        Annotated[list[tuple[float, float]], Field(min_length=5, max_length=5), AfterValidator(_has_two_eyes)]
        | None
    ) = None


class LabelledPhoto(BaseModel):
    """A photo and its labels. It is `exhaustive` if every face in it has a box."""

    image: str
    faces: list[LabelledFace]
    exhaustive: bool = True


def read_labels(folder: Path) -> list[LabelledPhoto]:
    path = folder if folder.is_file() else folder / "labels.json"
    try:
        photos = TypeAdapter(list[LabelledPhoto]).validate_json(path.read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not in UTF-8.") from None
    except ValidationError as error:
        first = error.errors()[0]
        raise UsageError(
            f"{path}: {'.'.join(map(str, first['loc'])) or 'the file'}: {first['msg']}."
        ) from None
    if not photos:
        raise UsageError(f"{path} lists no photo.")
    for photo in photos:
        photo.image = str(path.parent / photo.image)
    return photos


def read_pixels(photo: LabelledPhoto) -> Pixels:
    try:
        with open(photo.image, "rb") as file:
            (frame,) = Photo(file).frames()
    except BadSource as error:
        raise UsageError(f"{photo.image}: {error}.") from None
    return frame.picture.resized(frame.picture.size)


def landmark_error(points: NDArray[np.float64], found: Iterable[Face]) -> float:
    """Return the mean distance of the nearest face's five points, over the distance between the eyes."""
    distances = [np.linalg.norm(face[LANDMARKS].reshape(5, 2) - points, axis=1).mean() for face in found]
    return float(min(distances, default=np.inf) / np.linalg.norm(points[0] - points[1]))


@dataclass(frozen=True)
class Contestant:
    name: str
    recipe: Recipe
    detector: Detector


def parser(description: str | None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("photos", type=Path, help="a folder with labels.json, or such a file")
    arguments.add_argument("detectors", nargs="+", metavar="MODEL", help="a name, or FAMILY=FILE")
    arguments.add_argument("--models", type=Path, help="take named models from this folder")
    arguments.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    return arguments


def contestants(given: argparse.Namespace) -> list[Contestant]:
    found = []
    for text in given.detectors:
        family, _, model = text.partition("=") if "=" in text else ("", "", text)
        chosen = [f"detector.model={model}", *[f"detector.family={family}"] * bool(family)]
        recipe = load_recipe("faces", [*given.set, *chosen])
        detector = load_detector(Weights(recipe.detector, given.models).load(), CPU)
        found.append(Contestant(Path(model).name, recipe, detector))
    return found


def print_table(*rows: Iterable[object]) -> None:
    head, *body = ([str(cell) for cell in row] for row in rows)
    for row in (head, ["---"] * len(head), *body):
        print(f"| {' | '.join(row)} |")


def run(main: Callable[[], None]) -> None:
    try:
        main()
    except (FaceshardError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
