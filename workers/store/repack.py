"""Copying rows between parts: for dropping sources and for merging small shards."""

from collections.abc import Callable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from faceshard.manifest import Part
from schemas.tables import SCHEMAS
from workers.store.shards import PartWriter, read_batches
from workers.store.status import SourceStatus
from workers.tasks import Job, Repack


def repack(task: Repack, job: Job, tick: Callable[[], None], failures: Sequence[SourceStatus] = ()) -> Part:
    """The kept rows, followed by those that record `failures`."""
    with PartWriter(job.store, job.version, job.made_with) as writer:
        for keep in task.keeps:
            names = None if keep.sources is None else pa.array(list(keep.sources), pa.string())
            for table in SCHEMAS:
                for batch in read_batches(job.store, keep.part.of(table)):
                    tick()
                    kept = batch if names is None else batch.filter(pc.is_in(batch["source"], names))
                    if len(kept):
                        writer.add_batch(table, kept)
        for failure in failures:
            failure.write(writer)
        return writer.finish()
