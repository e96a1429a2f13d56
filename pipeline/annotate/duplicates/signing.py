"""Completing the signatures of candidates that were skipped through, and so were never decoded whole."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from faceshard.pipeline.annotate.duplicates.references import Embed
from faceshard.pipeline.annotate.duplicates.stored import read_signatures
from faceshard.store.manifest import Part
from faceshard.workers.clips.signature import Signature
from faceshard.workers.decode.source import Source
from faceshard.workers.shards.writer import PartWriter, write_receipt
from faceshard.workers.tasks.messages import Job

_VIDEOS_AT_ONCE = 512  # a crash loses at most this many videos' work


class Signing:
    """A dataset's parts, to which the signatures that they lack are added on demand."""

    def __init__(self, job: Job, parts: Sequence[Part], sources: Mapping[str, Source], embed: Embed) -> None:
        self._job, self._sources, self._embed = job, sources, embed
        self.parts = list(parts)  # in the order given; one that gains a signature is replaced
        self.unreadable: list[str] = []

    def signatures(self, places: Mapping[str, int]) -> Iterator[tuple[str, Signature]]:
        """Yield the signatures of some sources, which `places` maps to their parts' positions."""
        missing = dict(places)
        holding = [self.parts[place] for place in sorted(set(places.values()))]
        for name, signature in read_signatures(self._job.store, holding, places):
            del missing[name]
            yield name, signature
        names = sorted(missing, key=missing.__getitem__)
        for start in range(0, len(names), _VIDEOS_AT_ONCE):
            some = names[start : start + _VIDEOS_AT_ONCE]
            sources = [self._sources[name] for name in some if name in self._sources]
            embedded = self._embed(sources)
            signed = {
                each.name: embedded[each.location].signature for each in sources if each.location in embedded
            }
            self.unreadable += [name for name in some if name not in signed]
            for place, together in groupby(signed, places.__getitem__):
                self.parts[place] = self._extended(
                    self.parts[place], {name: signed[name] for name in together}
                )
            yield from signed.items()

    def _extended(self, part: Part, signatures: Mapping[str, Signature]) -> Part:
        """Return a part with the same shards, and one more for these signatures."""
        job = self._job
        with PartWriter(job.store, job.version, part.made_with, job.schemas) as writer:
            writer.keep(part.shards)
            for name, signature in signatures.items():
                writer.add("signatures", {"source": name, **signature._asdict()})
            extended = writer.finish()
        write_receipt(job.store, job.version, extended)
        return extended
