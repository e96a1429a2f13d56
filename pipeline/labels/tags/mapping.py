"""The user's map of synonyms, merges, splits and deletions."""

from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from faceshard.errors import UsageError
from faceshard.pipeline.labels.tags.cells import CellError, normalised, tags_in
from faceshard.pipeline.labels.tags.files import task_of
from faceshard.pipeline.tabular.sheet import Sheet
from faceshard.pipeline.tabular.text import read_sheet
from faceshard.vocabulary import TAG_TASKS

Rules = dict[str, frozenset[str]]
"""The labels that a tag ends up as."""

_FROM, _TO = ("from", "tag", "old", "raw"), ("to", "label", "new", "becomes")
_MAX_LABELS = 100


def read_map(path: Path) -> dict[str, Rules]:
    """For each task. A rule for one task beats a rule for all."""
    sheet = read_sheet(path, ("from", "to", "task", *_FROM[1:], *_TO[1:]))
    olds = sheet.text(sheet.find(*_FROM) or "from", required=True).to_pylist()
    news = sheet.text(sheet.find(*_TO) or "to").to_pylist()
    tasks = sheet.text("task").to_pylist() if sheet.find("task") else [None] * len(sheet)
    steps: dict[str | None, Rules] = {task: {} for task in (None, *TAG_TASKS)}
    for row, (old, new, task) in enumerate(zip(olds, news, tasks, strict=True)):
        try:
            rules, labels = steps[task and task_of(task)], frozenset(tags_in(new) or ())
            for tag in tags_in(old) or [normalised(old)]:
                if rules.setdefault(tag, labels) != labels:
                    raise CellError(f"{tag!r} has another rule above. For a split, write `a; b` in one row.")
        except CellError as error:
            sheet.fail(row, str(error))
    return {task: _followed(steps[None] | steps[task], sheet) for task in TAG_TASKS}


def _followed(steps: Rules, sheet: Sheet) -> Rules:
    """To their ends. A tag that is among its own labels stays."""
    ends: Rules = {}
    try:
        for tag in TopologicalSorter({tag: labels - {tag} for tag, labels in steps.items()}).static_order():
            if tag in steps:
                ends[tag] = frozenset(end for label in steps[tag] for end in ends.get(label, [label]))
                if len(ends[tag]) > _MAX_LABELS:
                    raise UsageError(
                        f"{sheet.path}: {tag!r} splits into over {_MAX_LABELS} labels, the limit."
                    )
    except CycleError as error:
        circle = " -> ".join(reversed(error.args[1][-10:]))
        raise UsageError(f"{sheet.path}: its rules go in a circle: {circle}. Remove one of them.") from None
    return ends
