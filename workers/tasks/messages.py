"""The tasks that the driver gives an actor, and what comes back. No pixels travel either way."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from faceshard.schemas.recipe import Recipe
from faceshard.store.manifest import Part
from faceshard.workers.annotate.cast import Cast, Choice
from faceshard.workers.clips.signature import Signature
from faceshard.workers.decode.source import Source
from faceshard.workers.people.search import Neighbours, Search
from faceshard.workers.shards.writer import PartWriter
from faceshard.workers.storage.base import Store

if TYPE_CHECKING:  # the driver must not import the decoder
    from faceshard.workers.decode.timeline import PacketIndex


@dataclass(frozen=True)
class Job:
    """What all tasks of a run share. `version` is the one being built."""

    store: Store
    version: int
    recipe: Recipe
    made_with: dict[str, str]
    schemas: dict[str, pa.Schema]

    def writer(self, copying: Part | None = None) -> PartWriter:
        """Start a part. Rows copied from another keep that part's splits until they are annotated."""
        made_with = self.made_with | ({"annotate": copying.made_with.get("annotate", "")} if copying else {})
        return PartWriter(self.store, self.version, made_with, self.schemas)


@dataclass(frozen=True)
class Keep:
    """The rows to take from a part: those of `sources`, by the name that they have there, or else all."""

    part: Part
    sources: dict[str, Source] | None = None
    has_strays: bool = False  # whether the part also has rows of sources that its ledger does not list

    @property
    def is_whole(self) -> bool:
        """Whether `sources` names all of the part's rows, and renames none."""
        unmoved = sum(old == source.name for old, source in (self.sources or {}).items())
        return not self.has_strays and 0 < unmoved == sum(shard.rows for shard in self.part.of("ledger"))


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
    """Decode videos whole, to compare them: references, and candidates that were skipped through."""

    sources: tuple[Source, ...]


class Embedded(NamedTuple):
    features: NDArray[np.float32]
    signature: Signature


@dataclass(frozen=True)
class SegmentResult:
    """A segment's faces, with what shows that it fits between its neighbours."""

    part: Part | None  # None if its frames cannot be trusted to be those of a single pass
    opening: str = ""  # a digest of its first frames
    following: str = ""  # the same digest of the frames after its last
    decoded: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Extract:
    """Take some sources through their steps, into one part."""

    sources: tuple[Source, ...]
    may_split: bool = True  # whether a long video may be handed back as `Segment`s
    stored: Keep | None = None  # their earlier rows, if only some steps are out of date
    segments: tuple[SegmentResult, ...] = ()  # of its one source, once all are done
    may_seek: bool = True  # False once decoding has proved its packets' index wrong
    index: "PacketIndex | None" = field(default=None, compare=False)  # of its one source, if already read


@dataclass(frozen=True)
class Segment:
    """Run the first steps on one stretch of a long video. `whole` runs the rest when all are done."""

    whole: Extract
    number: int
    of: int
    steps: tuple[str, ...]
    frames: tuple[int, ...] = ()  # its own, if the video is built in part

    @property
    def source(self) -> Source:
        return self.whole.sources[0]


@dataclass(frozen=True)
class Repack:
    """Copy rows into one new part, without decoding a picture."""

    keeps: tuple[Keep, ...]

    @property
    def bytes(self) -> int:
        return sum(keep.part.bytes for keep in self.keeps)


class Annotations(NamedTuple):
    """What the driver has decided for a source."""

    draw: str | None  # what its split and fold are drawn from
    duplicate_of: str | None = None
    tags: tuple[tuple[str, list[str] | None], ...] = ()
    lines: tuple[int, int] | None = None  # the fewest and the most, in label files with a line for each frame
    choices: tuple[tuple[str | None, Choice], ...] = ()  # the people file's, for each labelled person
    defaults: tuple[tuple[str | None, Choice], ...] = ()  # its choices for every video
    side: str | None = None  # the dataset's own split for its subject or a copy, which replaces the draw
    similar_to: tuple[str, ...] | None = None
    cast: Cast | None = None  # None if people are not recognised
    digest: str | None = None  # of all this and its labels; None if extracting writes all that it needs


@dataclass(frozen=True, eq=False)
class Annotate:
    """Copy a part with new annotations for each of its sources, and with their `labels`."""

    part: Part
    annotations: dict[str, Annotations]
    labels: pa.Table | None

    @property
    def bytes(self) -> int:
        return self.part.bytes


Task = Hash | Measure | Embed | Extract | Segment | Repack | Annotate | Search


@dataclass
class Outcome:
    part: Part | None = None
    more: list[Task] = field(default_factory=list)
    segment: SegmentResult | None = None
    hashes: dict[str, str] = field(default_factory=dict)
    lengths: dict[str, int] = field(default_factory=dict)
    embedded: dict[str, Embedded] = field(default_factory=dict)
    neighbours: Neighbours | None = None
    frames: int = 0
    seconds: dict[str, float] = field(default_factory=dict)
    network_seconds: dict[str, float] = field(default_factory=dict)  # as `Link.seconds`
    memory_bytes: int = 0  # the actor's peak so far


@dataclass(frozen=True)
class Pulse:
    """An actor's progress within its task."""

    ticks: int = 0  # rises as long as anything gets done
    position: int = 0  # of the source at hand, among the task's
    frames: int = 0
    frames_left: int = 0  # in the source at hand, by its header
    memory_bytes: int = 0
    stage: str = ""
