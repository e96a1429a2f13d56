"""The scenes, objects and actions of each source."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from faceshard.errors import UsageError
from faceshard.pipeline.labels.sources import Matcher
from faceshard.pipeline.labels.tags.clean import Cleaned, Distinct, clean, listed
from faceshard.pipeline.labels.tags.files import read_tagged
from faceshard.pipeline.labels.tags.mapping import Rules, read_map
from faceshard.schemas.sections.tags import TagRecipe
from faceshard.vocabulary import TAG_TASKS
from faceshard.workers.decode.source import Source


@dataclass(frozen=True)
class Tags:
    """Cleaned when first asked for, with counts over every source. `among` narrows those.

    Attributes:
        raw: by task, then source: the tags after case and spacing were normalised.
        without_source: the file's names that match no source.
    """

    raw: Mapping[str, Mapping[str, Distinct]]
    rules: Mapping[str, Rules]
    recipe: TagRecipe
    counted: Container[str]
    without_source: list[str]
    file_notes: list[str]

    def among(self, names: Container[str]) -> "Tags":
        """With counts, and so minimum counts, over these sources. The others keep the labels that remain."""
        return replace(self, counted=names)

    @cached_property
    def labelled(self) -> frozenset[str]:
        """The sources with any task labelled."""
        return frozenset[str]().union(*self.raw.values())

    @cached_property
    def by_source(self) -> dict[str, dict[str, list[str] | None]]:
        """For each of the `labelled`, every task's labels, or None where it was not labelled."""
        tasks = self._cleaned.items()
        return {name: {task: each.labels.get(name) for task, each in tasks} for name in sorted(self.labelled)}

    @property
    def taxonomy(self) -> dict[str, dict[str, int]]:
        """By task, each label's count of videos."""
        return {task: cleaned.counts for task, cleaned in self._cleaned.items()}

    @property
    def notes(self) -> list[str]:
        return [*self.file_notes, *(note for cleaned in self._cleaned.values() for note in cleaned.notes)]

    @cached_property
    def _cleaned(self) -> dict[str, Cleaned]:
        return {
            task: clean(task, raw, self.rules.get(task, {}), self.recipe, self.counted)
            for task, raw in self.raw.items()
        }


def read_tags(path: Path, recipe: TagRecipe, sources: Mapping[str, Source]) -> Tags:
    """Several rows for one video add up."""
    rules = read_map(Path(recipe.map).expanduser()) if recipe.map else {}
    matcher, unused = Matcher(sources), set[str]()
    matches: dict[str, Source | None] = {}
    raw: dict[str, dict[str, Distinct]] = {task: {} for task in TAG_TASKS}
    shared: dict[Distinct, Distinct] = {}  # most videos have the same tags as some other
    for line, name, task, tags in read_tagged(path, unused):
        if name not in matches:
            try:
                matches[name] = matcher.one(name)
            except UsageError as error:
                raise UsageError(f"{path}, line {line}: {error}") from None
        if tags is not None and (source := matches[name]):
            both = tuple(sorted({*raw[task].get(source.name, ()), *tags}))
            raw[task][source.name] = shared.setdefault(both, both)

    if not matches:
        raise UsageError(
            f"{path} has no tags. Beside `source`, it needs any of `scenes`, `objects` and `actions`, "
            "or both `task` and `tag`, and at least one row."
        )
    if sources and not any(matches.values()):
        raise UsageError(
            f"{path} names none of the sources: it has {next(iter(matches))!r}, "
            f"and they have names such as {next(iter(sources))!r}."
        )
    notes = [f"{path.name}: these columns were not read: {listed(sorted(unused))}."] * bool(unused)
    seen = set[str]().union(*shared, *(labels for each in rules.values() for labels in each.values()))
    if idle := sorted({tag for each in rules.values() for tag in each} - seen):
        notes.append(f"tags.map has rules for tags that no video has: {listed(idle)}.")
    return Tags(raw, rules, recipe, sources, [name for name, found in matches.items() if not found], notes)
