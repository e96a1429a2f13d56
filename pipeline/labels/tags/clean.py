"""From one task's raw tags to its labels, in the steps of the Scenes-Objects-Actions paper."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from faceshard.pipeline.labels.tags.mapping import Rules
from faceshard.pipeline.labels.tags.suggest import suggestions
from faceshard.schemas.sections.tags import TagRecipe

Distinct = tuple[str, ...]
"""Tags, sorted and without repeats. A set takes four times the memory."""

_LISTED = 30


class Cleaned(NamedTuple):
    """Attributes:
    labels: by source, sorted. Sources with the same tags share one list.
    counts: videos by label, the commonest first.
    """

    labels: dict[str, list[str]]
    counts: dict[str, int]
    notes: list[str]


def clean(
    task: str, raw: Mapping[str, Distinct], rules: Rules, recipe: TagRecipe, counted: Container[str]
) -> Cleaned:
    """A video counts once for a tag, however often it was given, and only if it is among the `counted`."""
    videos = [tags for name, tags in raw.items() if name in counted]
    raw_counts = Counter(chain.from_iterable(videos))
    # The map would be of no use for a rare typo that had been dropped before it.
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
