"""How a source went: its row in `sources`, and its row in the ledger."""

from dataclasses import dataclass

from faceshard.workers.decode.source import Source
from faceshard.workers.shards.writer import PartWriter


@dataclass
class SourceStatus:
    """A source with an `error` is partial if it has frames, and failed if not."""

    source: Source
    sha256: str | None = None
    split: str | None = None
    frames: int = 0
    faces: int = 0
    clips: int = 0
    header_frames: int | None = None
    size: tuple[int, int] | None = None
    fps: float | None = None
    error: str | None = None
    may_pass: bool = False

    def failed(self, cause: str, *, may_pass: bool) -> "SourceStatus":
        return SourceStatus(self.source, self.sha256, self.split, error=cause, may_pass=may_pass)

    def write(self, writer: PartWriter) -> None:
        status = "ok" if self.error is None else "partial" if self.frames else "failed"
        width, height = self.size or (None, None)
        both = {"source": self.source.name, "status": status, "sha256": self.sha256, "faces": self.faces}
        # A cause may quote a file name that is not valid Unicode.
        error = self.error and self.error.encode(errors="backslashreplace").decode()
        counts = {"frames": self.frames, "width": width, "height": height, "fps": self.fps}
        counts |= {"header_frames": self.header_frames, "clips": self.clips}
        writer.add("sources", both | counts | {"error": error, "split": self.split})
        listed = {"kind": self.source.kind, "size": self.source.size, "stamp": self.source.stamp}
        writer.add("ledger", both | listed | {"may_pass": self.may_pass, "given": self.source.given or None})
