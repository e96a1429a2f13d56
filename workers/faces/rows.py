"""The rows that a source leaves in the tables."""

from collections.abc import Iterable

from faceshard.workers.detect.faces import BOX, LANDMARKS, SCORE
from faceshard.workers.faces.align import CroppedFrame
from faceshard.workers.shards.status import SourceStatus
from faceshard.workers.shards.writer import PartWriter


def write_frames(
    writer: PartWriter, status: SourceStatus, frames: Iterable[CroppedFrame], extension: str
) -> None:
    """Add rows to `frames` and `faces`, counting them in `status` as they go."""
    for frame in frames:
        where = {"source": status.source.name, "frame": frame.index, "time": frame.time}
        writer.add("frames", {**where, "faces": len(frame.crops)})
        status.frames += 1
        status.faces += len(frame.crops)
        for crop in frame.crops:
            path = f"{frame.index:06d}_{crop.track}{extension}"
            row = {
                "track": crop.track,
                "split": status.split,
                "score": crop.face[SCORE],
                "box": crop.face[BOX].tolist(),
                "landmarks": crop.face[LANDMARKS].tolist(),
                "transform": crop.transform.ravel().tolist(),
                "aligned": {"bytes": crop.aligned, "path": path},
                "cropped": {"bytes": crop.cropped, "path": path},
            }
            if crop.raw_landmarks is not None:
                row["raw_landmarks"] = crop.raw_landmarks.tolist()
            writer.add("faces", where | row | (crop.quality._asdict() if crop.quality else {}))
