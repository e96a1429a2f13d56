"""What the driver asks of an actor, and what comes back. Pixels are never among it."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from faceshard.schemas.recipe import Recipe
from faceshard.store.manifest import Part
from faceshard.workers.decode.source import Source
from faceshard.workers.shards.writer import PartWriter
from faceshard.workers.storage.base import Store


@dataclass(frozen=True)
class Job:
    """What all tasks of a run share. `version` is the one being built."""

    store: Store
    version: int
    recipe: Recipe
    made_with: dict[str, str]
    schemas: dict[str, pa.Schema]

    def writer(self) -> PartWriter:
        return PartWriter(self.store, self.version, self.made_with, self.schemas)


@dataclass(frozen=True)
class Keep:
    """The rows to take from a part: those of `sources`, by the name they have there, or all."""

    part: Part
    sources: dict[str, Source] | None = None


@dataclass(frozen=True)
class Hash:
    """Compute the SHA-256 of sources that may only have been touched or moved."""

    sources: tuple[Source, ...]

    @property
    def bytes(self) -> int:
        return sum(source.size for source in self.sources)


@dataclass(frozen=True)
class Measure:
    """Read the frame counts that some videos state, so that the longest can be started first."""

    sources: tuple[Source, ...]


@dataclass(frozen=True)
class Embed:
    """Compute the features of videos that the sources are only compared with."""

    sources: tuple[Source, ...]


@dataclass(frozen=True)
class Extract:
    """Take some sources from bytes to one part.

    Attributes:
        may_split: hand a long video back as `Segment`s instead.
        landmarks: take the faces from here instead of detecting them.
    """

    sources: tuple[Source, ...]
    may_split: bool = True
    landmarks: Keep | None = None


@dataclass(frozen=True)
class Segment:
    """Detect and crop the faces in one stretch of a long video."""

    source: Source
    number: int
    of: int


@dataclass(frozen=True)
class SegmentResult:
    """Attributes:
    part: its frames, or None if they cannot be trusted to be those of a single pass.
    opening: a digest of its first frames.
    following: the same digest of the frames after its last.
    """

    part: Part | None
    opening: str = ""
    following: str = ""
    size: tuple[int, int] = (0, 0)
    fps: float = 0.0
    header_frames: int | None = None


@dataclass(frozen=True)
class Join:
    """Number the frames and link the tracks of a long video's segments, into one part."""

    source: Source
    segments: tuple[SegmentResult, ...]


@dataclass(frozen=True)
class Repack:
    """Copy rows into one new part, without decoding a picture."""

    keeps: tuple[Keep, ...]

    @property
    def bytes(self) -> int:
        return sum(keep.part.bytes for keep in self.keeps)


class Annotations(NamedTuple):
    """What the driver has decided for a source.

    Attributes:
        identity: what its split and fold are drawn from.
        lines: the fewest and the most lines in its label files, if those have one for every frame.
        people: the user's choices, by labelled person.
        side: the dataset's own split for its subject or a copy, which then replaces the draw.
        digest: of all this and its labels. None if there is nothing that an actor does not write itself.
    """

    identity: str | None
    duplicate_of: str | None = None
    tags: tuple[tuple[str, list[str] | None], ...] = ()
    lines: tuple[int, int] | None = None
    people: tuple[tuple[str | None, str | tuple[int, ...]], ...] = ()
    side: str | None = None
    digest: str | None = None


@dataclass(frozen=True, eq=False)
class Annotate:
    """Copy a part with new annotations for each of its sources, and with their `labels`."""

    part: Part
    annotations: dict[str, Annotations]
    labels: pa.Table | None

    @property
    def bytes(self) -> int:
        return self.part.bytes


Task = Hash | Measure | Embed | Extract | Segment | Join | Repack | Annotate


@dataclass
class Outcome:
    part: Part | None = None
    more: list[Task] = field(default_factory=list)
    segment: SegmentResult | None = None
    hashes: dict[str, str] = field(default_factory=dict)
    lengths: dict[str, int] = field(default_factory=dict)
    features: dict[str, NDArray[np.float32]] = field(default_factory=dict)
    frames: int = 0
    seconds: dict[str, float] = field(default_factory=dict)
    memory_bytes: int = 0  # the actor's peak so far


@dataclass(frozen=True)
class Pulse:
    """An actor's progress within its task.

    Attributes:
        ticks: rises as long as anything gets done.
        position: of the source at hand, among the task's.
        frames_left: in the source at hand, by its header.
    """

    ticks: int = 0
    position: int = 0
    frames: int = 0
    frames_left: int = 0
    memory_bytes: int = 0
