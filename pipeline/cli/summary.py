"""The summaries that builds print. They are plain text, so that a log reads the same as a terminal."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, islice

from faceshard.pipeline.plan.planner import Plan
from faceshard.pipeline.versions.record import Problem, RunRecord

_LINES_SHOWN = 20
_STAGES = "scan decode detect mesh track crop recognise features resize encode flow audio embed write hash"


def counted(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)


def size(count: float) -> str:
    unit, name = (1e9, "GB") if count >= 1e9 else (1e6, "MB") if count >= 1e6 else (1e3, "kB")
    return f"{count / unit:,.1f} {name}"


def describe_changes(record: RunRecord) -> str:
    resumed = f" ({record.resumed:,} already done by an earlier run)" if record.resumed else ""
    return (counted(record.changes) or "no source changed") + resumed


def reason_lines(record: RunRecord) -> Iterator[str]:
    yield from (f"  because {reason}" for reason in record.reasons)
    if record.steps:
        steps = ", ".join(f"{name} ({count:,})" for name, count in record.steps.items())
        yield f"  steps to redo, with their sources: {steps}"


def build_summary(record: RunRecord) -> Iterator[str]:
    state = "is up to date at" if record.outcome == "unchanged" else "now has"
    yield f"{record.dataset} {state} version {record.version}"
    yield f"  sources  {sum(record.sources.values()):,} ({counted(record.sources) or 'none'})"
    yield from (f"  {table:8} {rows:,}" for table, rows in record.tables.items() if table != "sources")
    if skipped := counted(
        {
            "not media": record.skipped_files,
            "forgotten": record.forgotten_files,
            "not in the list": record.files_not_in_list,
        }
    ):
        yield f"  skipped  {skipped}"
    actors = f", {record.actors} actor{'s' * (record.actors > 1)}" if record.actors else ""
    share = "" if record.gpu_share is None else f" for {record.gpu_share:.0%} of the networks' work"
    yield f"  device   {record.device or 'none was needed'}{share}{actors}"
    seconds = record.seconds
    details = [f"{seconds['startup']:.1f} s of start-up"] if record.actors else []
    if record.frames_processed:
        details.append(
            f"{record.frames_processed:,} frames at {record.frames_processed / seconds['work']:,.0f} frames/s"
        )
    yield f"  time     {seconds['total']:.1f} s" + (f" ({'; '.join(details)})" if details else "")
    if record.frames_processed or "features" in record.stage_seconds:
        shown = [name for name in _STAGES.split() if name in record.stage_seconds]
        stages = (f"{name} {record.stage_seconds[name]:.1f} s" for name in shown)
        yield f"  stages   {', '.join(stages)}" + (" (summed over actors)" if record.actors > 1 else "")
    yield from problem_lines(record.problems)
    if unreadable := record.unreadable_references:
        yield f"  Unreadable references, whose copies stay in: {len(unreadable):,}, such as {unreadable[0]}"
    yield from finding_lines(record.findings)
    yield from (f"  {note}" for note in record.list_notes)
    yield from _label_lines(record, examples=3)
    for folder, cause in record.unlisted_folders.items():
        yield f"  unlisted {folder}: {cause}"


def problem_lines(problems: Sequence[Problem]) -> Iterator[str]:
    for problem in problems[:_LINES_SHOWN]:
        yield f"  {problem.status:8} {problem.source}: {problem.error}"
    if len(problems) > _LINES_SHOWN:
        yield f"  and {len(problems) - _LINES_SHOWN:,} more: `faceshard info --json` lists all"


def finding_lines(findings: Sequence[Problem]) -> Iterator[str]:
    for status, group in groupby(findings, lambda each: each.status):
        found = list(group)
        shown = _LINES_SHOWN if status in ("mismatch", "doubtful") else 3
        yield from (f"  {status:8} {each.source}: {each.error}" for each in found[:shown])
        if len(found) > shown:
            yield f"  {status:8} and {len(found) - shown:,} more: `faceshard info --json` lists all"


def _label_lines(record: RunRecord, examples: int) -> Iterator[str]:
    for count, what, kind in (
        (record.labels_without_source, "Labels without a source", "no source"),
        (record.sources_without_labels, "Sources without labels", "no labels"),
    ):
        if count:
            yield f"  {what}: {count:,}, such as {', '.join(record.examples[kind][:examples])}"
    yield from (f"  note     {note}" for note in record.label_notes[:_LINES_SHOWN])
    if len(record.label_notes) > _LINES_SHOWN:
        yield f"  note     and {len(record.label_notes) - _LINES_SHOWN:,} more: `faceshard info` lists all"


def plan_summary(record: RunRecord, plan: Plan) -> Iterator[str]:
    yield f"Dry run for {record.dataset}: {describe_changes(record)}"
    yield from reason_lines(record)
    fates = plan.fates | {row.source: "removed" for row in plan.removed}
    for fate, count in plan.changes.items():
        names = (name for name, each in fates.items() if each == fate)
        yield from (f"  {fate:10} {name}" for name in islice(names, _LINES_SHOWN))
        if count > _LINES_SHOWN:
            yield f"  {fate:10} and {count - _LINES_SHOWN:,} more"
    redone = sum(len(keep.sources or ()) for keep in (*plan.redo, *plan.refill))
    read, copied = sum(each.size for each in plan.extract), sum(keep.part.bytes for keep in plan.copies)
    yield (
        f"Would process {len(plan.extract):,} sources ({size(read)}), "
        f"redo a part of {redone:,}, and copy from {size(copied + plan.annotated_bytes)} of shards."
    )
    yield from (f"  {note}" for note in record.list_notes)
    yield from _label_lines(record, examples=_LINES_SHOWN)
    if record.skipped_files:
        yield f"{record.skipped_files:,} files are not media."
