"""Measure how altered copies and other takes are judged, by their features and then by their signatures.

Give videos that share no footage. Each is cut into stretches, which stand for takes, and a few of those are
copied in several ways.
"""

import argparse
import io
import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np
from numpy.typing import NDArray

from faceshard.pipeline.annotate.duplicates.confirm import Signatures
from faceshard.pipeline.annotate.duplicates.judge import Match
from faceshard.pipeline.annotate.duplicates.stored import Shelf
from faceshard.pipeline.models.catalogue import RESNET50
from faceshard.pipeline.models.fetch import load_onnx
from faceshard.schemas.sections.dedup import DedupRecipe
from faceshard.workers.clips.signer import Signer
from faceshard.workers.decode.picture import Frame, Pixels
from faceshard.workers.decode.video import Video
from faceshard.workers.inference.embedder import Embedder
from faceshard.workers.inference.runtime import CPU

STRETCH_SECONDS, STRETCHES, COPIED, HEIGHT = 4, 25, 3, 360
THRESHOLDS = (0.9, 0.92, 0.94)


class Change(NamedTuple):
    picture: Callable[[Pixels], Pixels] = lambda picture: picture
    crf: int = 23
    frames: Callable[[list[Pixels]], list[Pixels]] = list
    rate: float = 1  # its frame rate, over the original's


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


def with_logo(picture: Pixels) -> Pixels:
    height, width = picture.shape[:2]
    corners = (int(0.8 * width), int(0.05 * height)), (int(0.96 * width), int(0.16 * height))
    return cv2.rectangle(picture.copy(), *corners, (255, 255, 255), cv2.FILLED)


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
    "A logo added": Change(with_logo),
    "Mirrored": Change(lambda picture: cv2.flip(picture, 1)),
    "The first tenth cut": Change(frames=lambda frames: frames[len(frames) // 10 :]),
    "Half the frame rate": Change(frames=lambda frames: frames[::2], rate=0.5),
    "Played 20% faster": Change(rate=1.2),
}


def stretches(path: Path) -> Iterator[tuple[list[Pixels], float]]:
    """Yield a video's first stretch, however short, and then the whole ones, each with its frame rate."""
    with path.open("rb") as file, closing(Video(file)) as video:
        frames, length = video.frames(), round(STRETCH_SECONDS * video.fps)
        for number in range(STRETCHES):
            pictures = []
            for frame in itertools.islice(frames, length):
                width, height = frame.picture.size
                factor = min(1, HEIGHT / height)
                pictures.append(frame.picture.scaled((even(width * factor), even(height * factor))))
            if number and len(pictures) < length:
                return
            yield pictures, video.fps


def copied(pictures: list[Pixels], fps: float, change: Change) -> list[Frame]:
    """Return an altered copy that has passed through a real encoder and decoder."""
    file = io.BytesIO()
    changed = [change.picture(picture) for picture in change.frames(pictures)]
    with av.open(file, "w", "matroska") as container:
        rate = Fraction(fps * change.rate).limit_denominator(1001)
        stream = container.add_stream("libx264", rate, {"preset": "veryfast", "crf": str(change.crf)})
        stream.height, stream.width = changed[0].shape[:2]
        stream.thread_count = 1
        for picture in changed:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "bgr24")))
        container.mux(stream.encode())
    file.seek(0)
    with closing(Video(file)) as video:
        return list(video.frames())


class Videos:
    """Numbered videos, with their features and signatures."""

    def __init__(self, embedder: Embedder) -> None:
        self._embedder, self._signatures = embedder, Signatures(Shelf(io.BytesIO()))
        self._features: list[NDArray[np.float32]] = []

    def add(self, frames: Sequence[Frame]) -> int:
        number, count, signer = len(self._features), DedupRecipe().frames, Signer()
        spaced = [frames[int((position + 0.5) * len(frames) / count)] for position in range(count)]
        self._features.append(self._embedder.features([self._embedder.view(each.picture) for each in spaced]))
        deque(signer.watch(frames), maxlen=0)
        signature = signer.signature()
        assert signature
        self._signatures.add(number, signature)
        return number

    def row(self, name: str, pairs: Sequence[tuple[int, int]]) -> str:
        """Return the table's row for these pairs, each of an earlier video and a later one."""
        cosines = np.array([self._features[one] @ self._features[other] for one, other in pairs])
        judged = [self._signatures.compare(later, [earlier])[earlier] for earlier, later in pairs]
        matches = np.array([each.match for each in judged]) * (cosines >= DedupRecipe().threshold)
        correlations = [each.correlation for each in judged if each.correlation]
        cells = [
            name,
            len(pairs),
            f"{cosines.min():.2f} to {cosines.max():.2f}",
            *((cosines >= threshold).sum() for threshold in THRESHOLDS),
            "{:.2f}, {:.2f}, {:.2f}".format(*np.quantile(correlations or [np.nan], [0, 0.5, 1])),
            (matches == Match.COPY).sum(),
            np.isin(matches, [Match.UNSURE, Match.OVERLAPPING]).sum(),
            (matches == Match.DIFFERENT).sum(),
        ]
        return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path, nargs="+")
    parser.add_argument("--models", type=Path)
    arguments = parser.parse_args()
    videos = Videos(Embedder(load_onnx(RESNET50, arguments.models), CPU))

    table: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
    takes: defaultdict[str, list[int]] = defaultdict(list)
    for path in arguments.videos:
        for number, (pictures, fps) in enumerate(stretches(path)):
            takes[path.name].append(original := videos.add(copied(pictures, fps, Change(crf=18))))
            for name, change in CHANGES.items() if number < COPIED else ():
                table[name].append((original, videos.add(copied(pictures, fps, change))))

    for ones, others in itertools.combinations(takes.values(), 2):
        table["Different videos"] += itertools.product(ones, others)
    for name, numbers in takes.items():
        if len(numbers) > 1:
            table[f"Stretches of {name}"] += itertools.combinations(numbers, 2)

    candidates = " | ".join(map(str, THRESHOLDS))
    print(f"| Pair | Pairs | Cosine | {candidates} | Correlation | Duplicate | Similar | Different |")
    for name, pairs in table.items():
        print(videos.row(name, pairs))


if __name__ == "__main__":
    main()
