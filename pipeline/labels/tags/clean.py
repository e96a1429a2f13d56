"""Cleaning raw tags into labels with the user's map, in the steps of the Scenes-Objects-Actions paper."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from faceshard.errors import UsageError
from faceshard.pipeline.labels.tags.cells import CellError, normalised, tags_in, task_of
from faceshard.pipeline.labels.tags.suggest import suggestions
from faceshard.pipeline.tabular import read_sheet
from faceshard.schemas.sections.tags import TagRecipe
from faceshard.vocabulary import TAG_TASKS

Distinct = tuple[str, ...]  # tags, sorted and without repeats; a set would take four times the memory
Rules = dict[str, frozenset[str]]  # the labels that each tag of the map becomes

_FROM, _TO = ("from", "tag", "old", "raw"), ("to", "label", "new", "becomes")
_MAX_LABELS = 100
_LISTED = 30


class Cleaned(NamedTuple):
    labels: dict[str, list[str]]  # each source's labels, sorted; sources with the same tags share one list
    counts: dict[str, int]  # how many videos have each label, the commonest first
    notes: list[str]


def read_map(path: Path) -> dict[str, Rules]:
    """Read the map of synonyms, splits and deletions by task. A task's own rule beats a rule for all."""
    sheet = read_sheet(path, ("from", "to", "task", *_FROM[1:], *_TO[1:]))
    olds = sheet.text(sheet.find(*_FROM) or "from", required=True).to_pylist()
    news = sheet.text(sheet.find(*_TO) or "to").to_pylist()
    tasks = sheet.text(sheet.find("task")).to_pylist()
    steps: dict[str | None, Rules] = {task: {} for task in (None, *TAG_TASKS)}
    for row, (old, new, task) in enumerate(zip(olds, news, tasks, strict=True)):
        try:
            rules, labels = steps[task and task_of(task)], frozenset(tags_in(new) or ())
            for tag in tags_in(old) or [normalised(old)]:
                if rules.setdefault(tag, labels) != labels:
                    raise CellError(f"{tag!r} has another rule above. For a split, write `a; b` in one row.")
        except CellError as error:
            sheet.fail(row, str(error))
    return {task: _followed(steps[None] | steps[task], path) for task in TAG_TASKS}


def _followed(steps: Rules, path: Path) -> Rules:
    """Follow chains of rules, so that `a -> b` and `b -> c` give `a -> c`. A tag may map to itself."""
    ends: Rules = {}
    try:
        for tag in TopologicalSorter({tag: labels - {tag} for tag, labels in steps.items()}).static_order():
            if tag in steps:
                ends[tag] = frozenset(end for label in steps[tag] for end in ends.get(label, [label]))
                if len(ends[tag]) > _MAX_LABELS:
                    raise UsageError(f"{path}: {tag!r} splits into over {_MAX_LABELS} labels, the limit.")
    except CycleError as error:
        circle = " -> ".join(reversed(error.args[1][-10:]))
        raise UsageError(f"{path}: its rules go in a circle: {circle}. Remove one of them.") from None
    return ends


def clean(
    task: str, raw: Mapping[str, Distinct], rules: Rules, recipe: TagRecipe, counted: Container[str]
) -> Cleaned:
    """Apply the map and the minimum counts to one task. Each video in `counted` counts once for a tag."""
    videos = [tags for name, tags in raw.items() if name in counted]
    raw_counts = Counter(chain.from_iterable(videos))
    # Tags that the map names are never dropped as rare, or the map could not correct a rare typo.
    named = {*rules, *chain.from_iterable(rules.values())}
    rare = {tag for tag, count in raw_counts.items() if count < recipe.min_raw_count} - named

    mapped = {tags: _mapped(tags, rules) for tags in set(raw.values())}
    counts = Counter(chain.from_iterable(mapped[tags] for tags in videos))
    ordered = sorted(counts, key=lambda tag: (-counts[tag], tag))
    kept = {tag: counts[tag] for tag in ordered if tag not in rare and counts[tag] >= recipe.min_count}

    notes = []
    few = [tag for tag in ordered if tag not in rare and tag not in kept]
    for key, dropped in (("min_raw_count", [tag for tag in ordered if tag in rare]), ("min_count", few)):
        if dropped:
            which = listed([f"{tag} ({counts[tag]:,})" for tag in dropped])
            notes.append(
                f"{task}: tags.{key} ({getattr(recipe, key):,}) dropped {len(dropped):,} "
                f"of {len(counts):,} tags: {which}."
            )
    if counts and not kept:
        notes.append(f"{task}: no label is left. Lower tags.min_raw_count or tags.min_count.")
    if likely := [each for each in suggestions(counts) if each.tag not in named]:
        which = listed([f"{tag} -> {meant} ({kind})" for tag, meant, kind in likely])
        notes.append(f"{task}: these may be the same, and tags.map can merge them: {which}.")

    final = {tags: [tag for tag in labels if tag in kept] for tags, labels in mapped.items()}
    return Cleaned({name: final[tags] for name, tags in raw.items()}, kept, notes)


def _mapped(tags: Distinct, rules: Rules) -> Distinct:
    if rules.keys().isdisjoint(tags):
        return tags
    return tuple(sorted({label for tag in tags for label in rules.get(tag, [tag])}))


def listed(items: Sequence[str]) -> str:
    return ", ".join(items[:_LISTED]) + f" and {len(items) - _LISTED:,} more" * (len(items) > _LISTED)
