"""What the driver asks of an actor, and what comes back. Pixels are never among it."""

from dataclasses import dataclass, field

from faceshard.manifest import Part
from schemas.recipe import Recipe
from schemas.shape import Shape
from workers.source import Source
from workers.store.base import Store
from workers.store.shards import PartWriter


@dataclass(frozen=True)
class Job:
    """What all tasks of a run share. `version` is the one being built."""

    store: Store
    version: int
    recipe: Recipe
    made_with: dict[str, str]
    shape: Shape

    def writer(self) -> PartWriter:
        return PartWriter(self.store, self.version, self.made_with, self.shape)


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


Task = Hash | Extract | Segment | Join | Repack


@dataclass
class Outcome:
    part: Part | None = None
    more: list[Task] = field(default_factory=list)
    segment: SegmentResult | None = None
    hashes: dict[str, str] = field(default_factory=dict)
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
