"""`faceshard demo`: a first dataset, from videos made on the spot."""

from collections.abc import Callable
from pathlib import Path

import av
import cv2
import numpy as np
import pyarrow.compute as pc
from matplotlib import cbook

import faceshard
from faceshard.errors import UsageError
from faceshard.flow import flow_colours
from faceshard.workers.decode.picture import Pixels

_OWNER_FILE = ".faceshard-demo"
_WIDTH, _HEIGHT, _FPS, _FRAMES = 640, 360, 25, 75
_SHOWN_FRAME = 68
_FACE_CENTRE = (265, 205)  # in the portrait


def make_videos(folder: Path) -> Path:
    """Three short videos of Grace Hopper's portrait, a US Navy photograph in the public domain."""
    if (
        folder.exists()
        and not (folder / _OWNER_FILE).exists()
        and (not folder.is_dir() or any(folder.iterdir()))
    ):
        raise UsageError(f"{folder} is not empty and is not a demo's folder. Give another with --out.")
    videos = folder / "videos"
    videos.mkdir(parents=True, exist_ok=True)
    (folder / _OWNER_FILE).touch()
    portrait = read_portrait()
    for name, scene in (("sway", _sway), ("two_people", _two_people), ("cut", _cut)):
        if not (videos / f"{name}.mp4").exists():
            _write(videos / f"{name}.mp4", portrait, scene)
    return videos


def read_portrait() -> Pixels:
    portrait = cv2.imread(str(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)))
    assert portrait is not None
    return portrait


def write_sheet(dataset: Path, path: Path) -> None:
    """A row for each video: a frame of its clip, the flow there, and six aligned faces from along it."""
    opened, rows = faceshard.open(dataset), []
    for clip in opened.table("clips").sort_by([("source", "descending")]).to_pylist():
        faces = opened.table("faces", ["track", "frame", "aligned"], pc.field("source") == clip["source"])
        aligned = faces.sort_by([("track", "ascending"), ("frame", "ascending")])["aligned"].to_pylist()
        flow = flow_colours(faceshard.decode_flow(clip["flow"][_SHOWN_FRAME]))[..., ::-1]
        tiles = [cv2.resize(pixels, (200, 112)) for pixels in (_decoded(clip["rgb"][_SHOWN_FRAME]), flow)]
        tiles += [_decoded(aligned[len(aligned) * twelfth // 12]["bytes"]) for twelfth in range(1, 12, 2)]
        rows.append(np.hstack(tiles))
    path.write_bytes(cv2.imencode(".png", np.vstack(rows))[1].tobytes())


def _decoded(data: bytes) -> Pixels:
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
    assert pixels is not None
    return pixels


Placement = tuple[float, float, float, float]
"""Of the portrait's face in the frame: x, y, scale and degrees of roll."""


def _sway(t: float) -> tuple[int, list[Placement]]:
    """A scene gives the background's grey and the portraits, for a time `t` from 0 to 1."""
    return 70, [(320 + 140 * np.sin(6 * t), 170, 0.6 + 0.25 * t, 18 * np.sin(9 * t))]


def _two_people(t: float) -> tuple[int, list[Placement]]:
    return 150, [(150, 150 + 20 * np.sin(7 * t), 0.45, 0), (740 - 280 * t, 170, 0.35, -8)]


def _cut(t: float) -> tuple[int, list[Placement]]:
    return (30, [(320, 180, 1.4 + 0.2 * t, 0)]) if t < 0.5 else (200, [(320, 160 + 30 * t, 0.4, 5)])


def _write(path: Path, portrait: Pixels, scene: Callable[[float], tuple[int, list[Placement]]]) -> None:
    unfinished = path.with_name(f".{path.name}")
    with av.open(str(unfinished), "w") as container:
        stream = container.add_stream("h264", _FPS, {"crf": "18", "preset": "veryfast"})
        stream.width, stream.height = _WIDTH, _HEIGHT
        for t in np.linspace(0, 1, _FRAMES):
            grey, placements = scene(t)
            pixels = np.full((_HEIGHT, _WIDTH, 3), grey, np.uint8)
            for x, y, scale, roll in placements:
                matrix = cv2.getRotationMatrix2D(_FACE_CENTRE, roll, scale)
                matrix[:, 2] += np.subtract((x, y), _FACE_CENTRE)
                cv2.warpAffine(portrait, matrix, (_WIDTH, _HEIGHT), pixels, borderMode=cv2.BORDER_TRANSPARENT)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "bgr24")))
        container.mux(stream.encode())
    unfinished.replace(path)
