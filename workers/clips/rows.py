"""The rows that a source leaves in `clips` and `audio`."""

from faceshard.schemas.recipe import Recipe
from faceshard.workers.clips.windows import SLACK_SECONDS, Clip
from faceshard.workers.decode.media import Reading
from faceshard.workers.shards.status import SourceStatus
from faceshard.workers.shards.writer import PartWriter
from faceshard.workers.tasks.meter import Meter


class ClipWriter:
    def __init__(
        self, writer: PartWriter, status: SourceStatus, reading: Reading, recipe: Recipe, meter: Meter
    ) -> None:
        self._writer, self._status, self._reading = writer, status, reading
        self._recipe, self._meter = recipe, meter

    def write(self, clip: Clip, track: int | None) -> None:
        status, fps = self._status, self._rate(clip)
        row: dict[str, object] = {
            "source": status.source.name,
            "track": track,
            "start_frame": clip[0].number,
            "start_time": clip[0].time,
            "fps": fps,
            "length": len(clip),
            "frames": [frame.number for frame in clip],
            "times": [frame.time for frame in clip],
            "rgb": [frame.rgb for frame in clip],
            "flow": [frame.flow for frame in clip[1:]] if self._recipe.flow.enabled else None,
            "split": status.split,
        }
        if self._recipe.audio.mode == "clips" and status.source.kind == "video":
            with self._meter.stage("audio"):
                sound = self._reading.sound().cut(clip[0].time, len(clip) / fps)
            row["audio"] = sound and {"bytes": sound, "path": f"{clip[0].number:06d}.wav"}
        with self._meter.stage("write"):
            self._writer.add("clips", row)
        status.clips += 1

    def _rate(self, clip: Clip) -> float:
        """The source's stated rate where the clip keeps to it, so that rounded timestamps do not show."""
        if self._recipe.clips.fps:
            return self._recipe.clips.fps
        stated, steps, seconds = self._reading.media.fps, len(clip) - 1, clip[-1].time - clip[0].time
        assert stated
        return stated if abs(steps / stated - seconds) < SLACK_SECONDS else steps / seconds


def write_sound(writer: PartWriter, status: SourceStatus, reading: Reading, meter: Meter) -> None:
    """All that sounds while the frames are shown. They must have been read."""
    for start, sound in meter.timed("audio", reading.sound().pieces(reading.seconds)):
        row = {"source": status.source.name, "start_time": start, "split": status.split}
        writer.add("audio", row | {"audio": {"bytes": sound, "path": f"{round(start):06d}s.wav"}})
