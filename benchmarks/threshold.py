"""Calibrate `dedup.threshold` by comparing the cosines of altered copies with those of different videos.

Give videos that share no footage. Each is cut into stretches, and the first is copied in several ways.
"""

import argparse
import io
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np
from numpy.typing import NDArray

from faceshard.pipeline.models.catalogue import RESNET50
from faceshard.pipeline.models.fetch import load_onnx
from faceshard.schemas.sections.dedup import DedupRecipe
from faceshard.workers.decode.picture import Picture, Pixels
from faceshard.workers.decode.video import Video
from faceshard.workers.inference.embedder import Embedder
from faceshard.workers.inference.runtime import CPU

STRETCH_FRAMES, STRETCHES, HEIGHT = 100, 5, 360
THRESHOLDS = (0.9, 0.92, 0.93, 0.94, 0.95, 0.97)
Features = NDArray[np.float32]


class Change(NamedTuple):
    picture: Callable[[Pixels], Pixels] = lambda picture: picture
    crf: int = 23
    frames: slice = slice(None)


def even(length: float) -> int:
    return 2 * round(length / 2)


def scaled(picture: Pixels, factor: float) -> Pixels:
    size = even(picture.shape[1] * factor), even(picture.shape[0] * factor)
    return cv2.resize(picture, size, interpolation=cv2.INTER_AREA)


def barred(picture: Pixels) -> Pixels:
    bar = even(len(picture) / 6)
    return cv2.copyMakeBorder(picture, bar, bar, 0, 0, cv2.BORDER_CONSTANT)


def cropped(picture: Pixels) -> Pixels:
    y, x = (even(side / 20) for side in picture.shape[:2])
    return np.ascontiguousarray(picture[y:-y, x:-x])


CHANGES = {
    "Re-encoded, CRF 28": Change(crf=28),
    "Re-encoded, CRF 35": Change(crf=35),
    "Half the size": Change(lambda picture: scaled(picture, 0.5)),
    "172x128, squeezed": Change(
        lambda picture: cv2.resize(picture, (172, 128), interpolation=cv2.INTER_AREA)
    ),
    "Brighter by 30 levels": Change(lambda picture: cv2.convertScaleAbs(picture, beta=30)),
    "Brighter by 30%": Change(lambda picture: cv2.convertScaleAbs(picture, alpha=1.3)),
    "Half the size, 20 levels brighter, CRF 28": Change(
        lambda picture: cv2.convertScaleAbs(scaled(picture, 0.5), beta=20), crf=28
    ),
    "Black bars added": Change(barred),
    "A tenth cropped": Change(cropped),
    "The first tenth cut": Change(frames=slice(STRETCH_FRAMES // 10, None)),
}


def stretches(path: Path) -> Iterator[list[Pixels]]:
    """Yield a video's first stretch, however short, and then every second whole one."""
    with path.open("rb") as file, closing(Video(file)) as video:
        frames = video.frames()
        for number in range(STRETCHES):
            pictures, gap = [], STRETCH_FRAMES if number else 0
            for frame in itertools.islice(frames, gap, gap + STRETCH_FRAMES):
                width, height = frame.picture.size
                factor = min(1, HEIGHT / height)
                pictures.append(frame.picture.scaled((even(width * factor), even(height * factor))))
            if number and len(pictures) < STRETCH_FRAMES:
                return
            yield pictures


def copied(pictures: Sequence[Pixels], change: Change) -> list[Picture]:
    """Return an altered copy that has passed through a real encoder and decoder."""
    file = io.BytesIO()
    changed = [change.picture(picture) for picture in pictures[change.frames]]
    with av.open(file, "w", "matroska") as container:
        stream = container.add_stream("libx264", 25, {"preset": "veryfast", "crf": str(change.crf)})
        stream.height, stream.width = changed[0].shape[:2]
        stream.thread_count = 1
        for picture in changed:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "bgr24")))
        container.mux(stream.encode())
    file.seek(0)
    with closing(Video(file)) as video:
        return [frame.picture for frame in video.frames()]


def spaced(pictures: Sequence[Picture]) -> list[Picture]:
    count = DedupRecipe().frames
    return [pictures[int((position + 0.5) * len(pictures) / count)] for position in range(count)]


def row(name: str, cosines: Sequence[float]) -> str:
    figures = [f"{figure:.3f}" for figure in np.quantile(cosines, [0, 0.5, 1])]
    matched = [sum(cosine >= threshold for cosine in cosines) for threshold in THRESHOLDS]
    return f"| {' | '.join(map(str, [name, len(cosines), *figures, *matched]))} |"


def pairs(features: Iterable[Features]) -> list[float]:
    return [one @ other for one, other in itertools.combinations(features, 2)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path, nargs="+")
    parser.add_argument("--photos", type=Path, help="a folder of different pictures of one kind")
    parser.add_argument("--models", type=Path)
    arguments = parser.parse_args()
    embedder = Embedder(load_onnx(RESNET50, arguments.models), CPU)

    def embed(pictures: Iterable[Picture]) -> Features:
        return embedder.features([embedder.view(picture) for picture in pictures])

    table: defaultdict[str, list[float]] = defaultdict(list)
    originals: defaultdict[str, list[Features]] = defaultdict(list)
    for path in arguments.videos:
        for number, pictures in enumerate(stretches(path)):
            originals[path.name].append(embed(spaced([*map(Picture.of, pictures)])))
            for name, change in CHANGES.items() if number == 0 else ():
                table[name].append(embed(spaced(copied(pictures, change))) @ originals[path.name][0])

    for ones, others in itertools.combinations(originals.values(), 2):
        table["Different videos"] += [one @ other for one in ones for other in others]
    if arguments.photos:
        photos = [Picture.of(cv2.imread(str(path))) for path in sorted(arguments.photos.glob("*.jpg"))]
        table["Different photos, as still videos"] = pairs(embed([photo]) for photo in photos)
        shows = (photos[start : start + 8] for start in range(0, len(photos) - 7, 8))
        table["Different slide shows of 8 of them"] = pairs(map(embed, shows))
    for name, features in originals.items():
        if len(features) > 1:
            table[f"Stretches of {name}"] = pairs(features)

    print(f"| Pair | Pairs | Least | Median | Most | {' | '.join(map(str, THRESHOLDS))} |")
    for name, cosines in table.items():
        print(row(name, cosines))


if __name__ == "__main__":
    main()
