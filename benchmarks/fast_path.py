"""What `detector.search: sparse` saves and loses, beside searching every frame with the same model.

Faces are compared on real videos. Landmarks are compared on videos made by moving labelled photos.
"""

import time
from collections.abc import Iterable
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np

from benchmarks import labelled
from benchmarks.labelled import ALIGNED, Contestant, LabelledPhoto, landmark_error
from benchmarks.motion import moved, wander
from benchmarks.runs import hardware
from faceshard.pipeline.sources.listing import KINDS
from faceshard.workers.decode.picture import Frame, Picture
from faceshard.workers.decode.video import Video
from faceshard.workers.detect.faces import SCORE, Faces, overlaps
from faceshard.workers.detect.windows import SURE
from faceshard.workers.track.find import find_faces
from faceshard.workers.track.link import link_tracks

_SEARCHES = ("every_frame", "sparse")
_SIZE, _MOVED_PHOTOS, _MOVED_FRAMES, _HEIGHTS = (640, 360), 12, 20, (125, 60)


def _found(contestant: Contestant, search: str, frames: Iterable[Frame]) -> list[Faces]:
    recipe = contestant.recipe.detector.model_copy(update={"search": search})
    linked = link_tracks(find_faces(frames, contestant.detector, recipe), contestant.recipe.tracks)
    return [sighting.faces for sighting in linked]


def _missing(wanted: list[Faces], found: list[Faces]) -> int:
    return sum(int((~(overlaps(a, b) > 0.5).any(axis=1)).sum()) for a, b in zip(wanted, found, strict=True))


def on_videos(contestant: Contestant, videos: list[Path], frames: int) -> list[str]:
    found: dict[str, list[Faces]] = {search: [] for search in _SEARCHES}
    seconds = dict.fromkeys(_SEARCHES, 0.0)
    for path in videos:
        for search in _SEARCHES:
            began = time.process_time()
            with path.open("rb") as file, closing(Video(file)) as video:
                found[search] += _found(contestant, search, islice(video.frames(), frames))
            seconds[search] += time.process_time() - began
    slow, fast = found.values()
    sure = [faces[faces[:, SCORE] >= contestant.detector.as_sure_as(SURE)] for faces in slow]
    return [
        f"{seconds['every_frame'] / seconds['sparse']:.1f}x",
        *(f"{_missing(each, fast)} of {sum(map(len, each)):,}" for each in (sure, slow)),
        str(_missing(fast, slow)),
    ]


def on_moved_photos(contestant: Contestant, photos: list[LabelledPhoto]) -> list[str]:
    errors: dict[str, list[float]] = {search: [] for search in _SEARCHES}
    marked = [(photo, face) for photo in photos for face in photo.faces[:1] if face.landmarks5]
    for seed, (photo, face) in enumerate(marked[:_MOVED_PHOTOS]):
        matrices = wander(np.array(face.box), _SIZE, _HEIGHTS[seed % 2], _MOVED_FRAMES, seed)
        pictures = moved(labelled.read_pixels(photo), matrices, _SIZE)
        frames = [Frame(n, n / 25, Picture.of(pixels)) for n, pixels in enumerate(pictures)]
        truth = [np.c_[face.landmarks5, np.ones(5)] @ matrix.T for matrix in matrices]
        for search in _SEARCHES:
            errors[search] += map(landmark_error, truth, _found(contestant, search, frames))
    return [f"{np.minimum(each, ALIGNED).mean():.2%}" if each else "-" for each in errors.values()]


def main(arguments: list[str] | None = None) -> None:
    parser = labelled.parser(__doc__)
    parser.add_argument("--videos", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--frames", type=int, default=100, help="how many to take from each video")
    given = parser.parse_args(arguments)
    photos = labelled.read_labels(given.photos)
    videos = [
        path for path in sorted(given.videos.rglob("*")) if KINDS.get(path.suffix[1:].lower()) == "video"
    ]
    if not videos:
        parser.error(f"no video in {given.videos}")
    print(f"Up to {given.frames} frames of {len(videos)} videos, on one of {hardware()}\n")
    labelled.print_table(
        [
            "Model",
            "Speed-up",
            "Sure faces lost",
            "All faces lost",
            "Faces gained",
            "Error, every frame",
            "Error, sparse",
        ],
        *(
            [each.name, *on_videos(each, videos, given.frames), *on_moved_photos(each, photos)]
            for each in labelled.contestants(given)
        ),
    )


if __name__ == "__main__":
    labelled.run(main)
