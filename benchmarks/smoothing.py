"""Measure the jitter and lag of landmarks with and without smoothing, on a portrait whose motion is known.

With a folder of videos, also measure the flow that is left in their aligned crops.
"""

import tempfile
from collections.abc import Iterator
from itertools import islice, pairwise
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

import faceshard
from benchmarks.motion import moved, wander, write_video
from benchmarks.runs import parser, run_faceshard
from faceshard.pipeline.demo.portrait import read_portrait
from faceshard.workers.decode.picture import Affine, Pixels

_SIZE, _FRAMES, _FACE_HEIGHT = (480, 360), 100, 110
_FACE = np.array([165.0, 100, 365, 330])
_COMPARED_FRAMES = 200  # this many frames are taken from each real video
Points = NDArray[np.float64]


def motions() -> dict[str, list[Affine]]:
    quick = wander(_FACE, _SIZE, _FACE_HEIGHT, _FRAMES, 0)
    shakes = np.random.default_rng(0).normal(0, 2, (_FRAMES, 2))
    return {
        "still": [quick[0]] * _FRAMES,
        "quick": quick,
        "shaking": [quick[0] + np.c_[np.zeros((2, 2)), shake] for shake in shakes],
        "jumping": [quick[0] + [[0, 0, 15 * (n // 10 % 2)], [0, 0, 0]] for n in range(_FRAMES)],
    }


def filmed(matrices: list[Affine]) -> Iterator[Pixels]:
    random = np.random.default_rng(0)
    for pixels in moved(read_portrait(), matrices, _SIZE):
        yield (pixels + random.normal(0, 5, (*pixels.shape[:2], 1))).clip(0, 255).astype(np.uint8)


def jitter_and_lag(found: Points, matrices: list[Affine]) -> tuple[float, float]:
    """Return the pixels of change a frame that the motion does not explain, and the lag in frames."""
    back = [
        cv2.transform(p[None], cv2.invertAffineTransform(m))[0] for p, m in zip(found, matrices, strict=True)
    ]
    truth = np.array([cv2.transform(np.mean(back, axis=0)[None], matrix)[0] for matrix in matrices])
    error, speed = found - truth, np.gradient(truth, axis=0)
    jitter = np.sqrt((np.diff(error, axis=0) ** 2).sum(axis=2).mean())
    return jitter, -(error * speed).sum() / (speed**2).sum() if speed.any() else np.nan


def mean_flow(pictures: list[tuple[int, bytes]]) -> float:
    """Return the mean flow in the middle of the aligned crops of neighbouring frames."""
    greys = [(n, cv2.imdecode(np.frombuffer(data, np.uint8), 0)) for n, data in pictures]
    flows = [
        cv2.calcOpticalFlowFarneback(a, b, None, 0.5, 3, 15, 3, 5, 1.2, 0)[28:-12, 24:-24]
        for (n, a), (following, b) in islice(pairwise(greys), _COMPARED_FRAMES)
        if following == n + 1
    ]
    return float(np.linalg.norm(flows, axis=3).mean())


def longest_tracks(out: Path) -> dict[str, list[dict]]:
    tracks: dict[tuple[str, int], list[dict]] = {}
    for row in (
        faceshard.open(out).table("faces", ["source", "track", "frame", "landmarks", "aligned"]).to_pylist()
    ):
        tracks.setdefault((row["source"], row["track"]), []).append(row)
    return {source: rows for (source, _), rows in sorted(tracks.items(), key=lambda each: len(each[1]))}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("videos", type=Path, nargs="*")
    given, known = arguments.parse_args(), motions()
    with tempfile.TemporaryDirectory() as scratch:
        made, out, results = Path(scratch, "made"), Path(scratch, "dataset"), []
        made.mkdir()
        for name, matrices in known.items():
            write_video(made / f"{name}.mp4", filmed(matrices), _SIZE)
        for smooth in ("false", "true"):
            options = "--workers", "0", "--set", f"faces.smooth={smooth}"
            run_faceshard([made, *given.videos], out, given.models, *options)
            results.append(longest_tracks(out))

    print(f"\n{'raw, then smoothed':26}{'flow, px':>16}{'jitter, px':>16}{'lag, frames':>16}")
    for source in sorted(results[0]):
        tracks = [result[source] for result in results]
        figures = [[mean_flow([(row["frame"], row["aligned"]["bytes"]) for row in rows]) for rows in tracks]]
        if matrices := known.get(Path(source).stem):
            points = [np.reshape([row["landmarks"] for row in rows], (-1, 5, 2)) for rows in tracks]
            seen = [matrices[row["frame"]] for row in tracks[0]]
            figures += zip(*(jitter_and_lag(each, seen) for each in points), strict=True)
        print(
            f"{source:26}"
            + "".join(f"{raw:9.2f}{smooth:7.2f}" for raw, smooth in figures).replace("nan", "  -")
        )


if __name__ == "__main__":
    main()
