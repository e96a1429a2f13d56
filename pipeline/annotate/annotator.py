"""A run's labels, tags and duplicates, from reading the user's files to the tasks that apply them."""

from collections.abc import Callable, Sequence

import pyarrow as pa

from faceshard.errors import UsageError
from faceshard.pipeline.annotate.duplicates.references import list_references
from faceshard.pipeline.annotate.given import read_given
from faceshard.pipeline.annotate.plan import AnnotationPlan, Duplicates, plan_annotations
from faceshard.pipeline.execute.backlog import Backlog
from faceshard.pipeline.plan.state import State, read_ledger
from faceshard.pipeline.sources.discover import Discovery
from faceshard.pipeline.versions.record import RunRecord
from faceshard.schemas.recipe import Recipe
from faceshard.store.manifest import Part
from faceshard.workers.tasks.messages import Job, Task

_EXAMPLES = 20


class Annotator:
    """The user's label, tag and people files and reference folders, checked before any video is decoded."""

    def __init__(self, recipe: Recipe, found: Discovery, record: RunRecord) -> None:
        """Read the files, and note in `record` which labels and sources do not match.

        With `join.own_landmarks`, the photos in `found` are also given the faces that their labels describe.
        """
        self._recipe, self._record = recipe, record
        folders = recipe.dedup.reference if recipe.dedup.enabled else ()
        self._references = [list_references(path, recipe.dedup) for path in folders]
        self.given = given = read_given(recipe, found.sources)
        self._labelled = found.sources.keys() - given.unlabelled if given else set()
        if given.labels and recipe.join.own_landmarks and recipe.needs_detector:
            found.sources |= given.labels.with_own_landmarks(found.sources)
        record.labels_without_source, keys = given.without_source
        record.sources_without_labels = len(given.unlabelled)
        record.examples = {"no source": keys[:_EXAMPLES], "no labels": given.unlabelled[:_EXAMPLES]}

    def check_any_match(self) -> None:
        """Stop if there are labels and sources, but no label belongs to any source."""
        if self.given.unlabelled and not self._labelled:
            labels, key = self._recipe.labels, next(iter(self.given.without_source[1]), "nothing")
            raise UsageError(
                f"No label in {labels.path} belongs to a source. The labels name {key}, and the sources are "
                f"such as {self.given.unlabelled[0]}. Check both paths and labels.format ({labels.format})."
            )

    def plan(
        self, job: Job, state: State, parts: Sequence[Part], run: Callable[[list[Task]], Backlog]
    ) -> AnnotationPlan:
        """Decide every source's labels, split and duplicates, and which of `parts` must be rewritten.

        `parts` must hold every source. `run` runs the tasks that embed new reference videos.
        """
        known = {part.id: rows for part, rows in state.parts}
        ledgers = job.store.each(lambda part: known.get(part.id) or read_ledger(job.store, part), parts)
        duplicates = Duplicates()
        if job.recipe.dedup.enabled:
            from faceshard.pipeline.annotate.duplicates.decide import decide_duplicates

            duplicates = decide_duplicates(job, state, parts, self._labelled, self._references, run)
            self._record.unreadable_references = list(duplicates.unreadable_references)
        return plan_annotations(job, list(zip(parts, ledgers, strict=True)), self.given, duplicates)

    def orphans(self) -> pa.Table | None:
        """Return the rows of the `labels` table that belong to no source."""
        return self.given.labels.orphan_rows(self._recipe.splits) if self.given.labels else None
