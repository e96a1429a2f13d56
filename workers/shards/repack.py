"""Copying rows between parts: to drop or rename sources, and to merge small shards."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from faceshard.store.manifest import Part
from faceshard.store.shards import read_batches
from faceshard.workers.shards.integrity import check_sound
from faceshard.workers.shards.status import SourceStatus
from faceshard.workers.shards.writer import PartWriter
from faceshard.workers.tasks.messages import Job, Keep, Repack


def repack(task: Repack, job: Job, tick: Callable[[], None], failures: Sequence[SourceStatus] = ()) -> Part:
    """The kept rows, followed by those that record `failures`."""
    # The rows keep the split that they have. Marking them is what changes it.
    made_with = job.made_with | {"split": task.keeps[0].part.made_with.get("split", "")}
    with replace(job, made_with=made_with).writer() as writer:
        for keep in task.keeps:
            _copy(keep, job, writer, tick, all_listed=not failures)
        for failure in failures:
            failure.write(writer)
        return writer.finish()


def _copy(keep: Keep, job: Job, writer: PartWriter, tick: Callable[[], None], *, all_listed: bool) -> None:
    """`all_listed` says that the part's ledger names every source that has rows in it."""
    part, sources = keep.part, keep.sources
    names, columns = None, {}
    tables = list(job.schemas)
    same_columns = part.made_with.get("columns") == job.made_with.get("columns")
    if sources is not None:
        listed = sum(shard.rows for shard in part.of("ledger"))
        names = pa.array(list(sources), pa.string())
        values = {
            "source": [source.name for source in sources.values()],
            "stamp": [source.stamp for source in sources.values()],
        }
        if all_listed and same_columns and len(sources) == listed and values["source"] == list(sources):
            tables = ["ledger"]  # files were touched, and nothing that a reader sees has changed
            writer.keep(shard for shard in part.shards if shard.table != "ledger")
        columns = {column: pa.array(new, pa.string()) for column, new in values.items()}

    check_sound(job.store, (shard for shard in part.shards if shard.table in tables), tick)
    for table in tables:
        for batch in read_batches(job.store, part.of(table)):
            tick()
            kept = batch if names is None else _rewritten(batch, names, columns)
            if len(kept):
                writer.add_batch(table, kept)


def _rewritten(batch: pa.RecordBatch, names: pa.Array, columns: dict[str, pa.Array]) -> pa.RecordBatch:
    """The rows of the sources in `names`, with `columns` giving each source's new values."""
    positions = pc.index_in(batch["source"], names)
    batch, positions = batch.filter(positions.is_valid()), positions.drop_null()
    for column, values in columns.items():
        if column in batch.schema.names:
            batch = batch.set_column(batch.schema.get_field_index(column), column, values.take(positions))
    return batch
