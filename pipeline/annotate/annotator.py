"""A run's labels, tags, people and duplicates, from reading the user's files to the tasks that apply them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import pyarrow as pa

from faceshard.errors import UsageError
from faceshard.pipeline.annotate.draws import predecessors
from faceshard.pipeline.annotate.duplicates.references import list_references
from faceshard.pipeline.annotate.given import depends_on_people, read_given
from faceshard.pipeline.annotate.holders import Holders
from faceshard.pipeline.annotate.plan import AnnotationPlan, plan_annotations
from faceshard.pipeline.annotate.splits import Duplicates, Sides
from faceshard.pipeline.execute.backlog import Backlog
from faceshard.pipeline.labels.sources import Matcher
from faceshard.pipeline.models.job import JobModels
from faceshard.pipeline.plan.fingerprint import recipe_of
from faceshard.pipeline.plan.state import Listed, State
from faceshard.pipeline.sources.discover import Discovery
from faceshard.pipeline.versions.forgotten import Forgotten, redactor
from faceshard.pipeline.versions.record import RunRecord
from faceshard.schemas.recipe import Recipe
from faceshard.schemas.steps import digest_of
from faceshard.store import layout
from faceshard.store.manifest import Part
from faceshard.store.shards import read_rows
from faceshard.workers.decode.source import Source
from faceshard.workers.storage.base import Store
from faceshard.workers.tasks.messages import Job, Task

if TYPE_CHECKING:  # what concerns people is imported late, because many builds need none of it
    from faceshard.pipeline.annotate.people.choices import Choices

_EXAMPLES = 20
_ONE_FRAME = 0.97  # in frames, less what rounding to milliseconds may take off


class Annotator:
    """The user's label, tag and people files and reference folders, checked before any video is decoded."""

    def __init__(
        self,
        recipe: Recipe,
        found: Discovery,
        store: Store,
        forgotten: Forgotten,
        record: RunRecord,
        models: JobModels,
    ) -> None:
        """This adds the recogniser to `models`, if people are on."""
        self._recipe, self._found, self._record = recipe, found, record
        folders = recipe.dedup.reference if recipe.dedup.enabled else ()
        self._references = [list_references(path, recipe.dedup) for path in folders]
        self._listed = found.sources
        self._named = found.unlisted | found.sources  # an unlisted file's labels must not pass to a namesake
        self._holders, self._forgotten = Holders(store, self._named, forgotten, found.unlisted), forgotten
        self._parts: Listed = ()
        self._models, self._gallery = models, None
        self._choices: Choices | None = None
        if recipe.people.gallery:
            from faceshard.pipeline.annotate.people.gallery import list_gallery

            self._gallery = list_gallery(recipe.people.gallery)
        self._read()
        enabled = recipe.people.enabled
        if depends_on_people(recipe, self.given, self._listed) if enabled == "auto" else enabled:
            models.use_recogniser()
        self.shape = replace(self.given.shape, people=bool(models.recogniser))
        for name in recipe.features:
            if name.lower() in dict(self.shape.own):
                raise UsageError(
                    f"features.{name} has the name of a column of the labels. Choose another name, or rename "
                    "that column with labels.columns."
                )
        self.shape = self.shape.with_features(models.features.widths)

    def _read(self) -> None:
        """Read the files, and note in the run's record which labels and sources do not match.

        With `join.own_landmarks`, the photos that were found are given the faces that their labels describe.
        """
        recipe, record = self._recipe, self._record
        self.given = given = read_given(
            recipe,
            Matcher(self._named, self._holders.settle),
            self._forgotten,
            self._gallery,
            self._found.unlisted,
        )
        self._labelled = self._listed.keys() - given.unlabelled if given else set()
        if given.labels and recipe.join.own_landmarks and recipe.needs_detector:
            self._found.sources = self._listed | given.labels.with_own_landmarks(self._listed)
        if recipe.faces.only_labelled and recipe.faces.enabled:
            from faceshard.pipeline.sources.labelled import with_labelled

            if not given:
                raise UsageError("faces.only_labelled needs --labels. Give them, or set it to false.")
            self._found.sources = with_labelled(self._found.sources, given, recipe.join.max_gap_seconds)
        record.labels_without_source, keys = given.without_source
        record.sources_without_labels = len(given.unlabelled)
        record.examples = {"no source": keys[:_EXAMPLES], "no labels": given.unlabelled[:_EXAMPLES]}

    def check_any_match(self) -> None:
        """Stop if there are labels and sources, but no label belongs to any source or ever did."""
        if self.given.unlabelled and not self._labelled and not self._holders.knows_any():
            labels, key = self._recipe.labels, next(iter(self.given.without_source[1]), "nothing")
            raise UsageError(
                f"No label in {', '.join(labels.path)} belongs to a source. The labels name {key}, and "
                f"the sources are such as {self.given.unlabelled[0]}. Check both paths and "
                f"labels.format ({labels.format})."
            )

    def check_gallery(self, store: Store) -> None:
        """Stop if a photo in the gallery cannot be used. Their embeddings are kept only while in use."""
        if self._gallery:
            self._gallery.embeddings(store, self._models)
        elif self._models.recogniser:
            store.delete([layout.GALLERY])

    def follow_moves(self, state: State, hashes_of: Callable[[list[Source]], dict[str, str]]) -> None:
        """Keep labels with their sources, where those have been moved, renamed, replaced or deleted."""
        if self._holders.follow((row for _, row in state.committed()), hashes_of):
            del self.given  # two sets of millions of labels would double the memory
            self._read()

    def remember(self) -> None:
        """Record what labels and choices mean. Call it once `plan` is known to be what the dataset gets."""
        self._holders.save(row for _, rows in self._parts for row in rows)
        if self._choices:
            self._choices.save()

    def plan(
        self, job: Job, state: State, parts: Sequence[Part], run: Callable[[Sequence[Task]], Backlog]
    ) -> AnnotationPlan:
        """Decide every source's labels, people, split and duplicates, and which of `parts` must be rewritten.

        `parts` must hold every source. `run` runs the tasks that compare videos or people.
        """
        ledgers = state.ledgers(job.store, parts)
        self._parts = list(zip(parts, ledgers, strict=True))
        self._check_overlaps(job.store)
        duplicates = Duplicates()
        if job.recipe.dedup.enabled:
            from faceshard.pipeline.annotate.duplicates.decide import decide_duplicates

            duplicates, parts = decide_duplicates(
                job, state, parts, self._found.sources, self._labelled, self._references, run
            )
            self._record.unreadable_references = list(duplicates.unreadable_references)
            self._parts = list(zip(parts, ledgers, strict=True))  # some may have gained signatures
        plan = self._with_people(job, state, duplicates, run)
        plan.notes = list(map(redactor(self._holders.erased_names()), [*plan.notes, *self._holders.notes]))
        return plan

    def _with_people(
        self, job: Job, state: State, duplicates: Duplicates, run: Callable[[Sequence[Task]], Backlog]
    ) -> AnnotationPlan:
        recipe, given, people = job.recipe, self.given, None
        rows = [row for _, some in self._parts for row in some]
        has_people = recipe.people.enabled or given.people is not None
        was = (
            predecessors(rows, (row for _, row in state.committed()))
            if has_people or recipe.splits.is_drawn
            else {}
        )
        if has_people:
            from faceshard.pipeline.annotate.people.choices import Choices
            from faceshard.pipeline.annotate.people.decide import decide_people

            self._choices = Choices(job.store, given.people)
            people = decide_people(job, state, self._parts, was, given, self._choices, self._models, run)
        if state.head and recipe_of(state.head).splits != recipe.splits:
            was = {}
        sides = Sides(
            recipe.splits,
            rows,
            was,
            given.labels,
            duplicates,
            people,
            stores_sound=recipe.audio.mode == "source",
        )
        plan = plan_annotations(job, self._parts, given, duplicates, sides, self._choices)
        # The count lasts while people are off, so that no id is ever given to a second person.
        if last_id := people.casts.last_id if people else state.head and state.head.built_by.get("last_id"):
            plan.digests["last_id"] = str(last_id)
        if recipe.people.enabled:
            from faceshard.pipeline.annotate.people.table import list_identities

            plan.people = list_identities(sides.casts, sides.of_person)
            portraits = [sides.casts[each.sources[0]][-1].basis for each in plan.people]
            plan.digests["people"] = digest_of(plan.people, portraits, job.made_with["columns"])
            plan.digests["gallery"] = self._gallery.digest if self._gallery else ""
        return plan

    def _check_overlaps(self, store: Store) -> None:
        """Stop if spans that disagree overlap by a frame or more, now that the frame rates are known."""
        overlaps = self.given.labels.overlaps if self.given.labels else {}
        for part, rows in self._parts if overlaps else ():
            if any(row.source in overlaps for row in rows):
                for row in read_rows(store, part.of("sources"), ["source", "fps"]):
                    seconds, error = overlaps.get(row["source"], (0, ""))
                    if seconds * (row["fps"] or 0) > _ONE_FRAME:
                        raise UsageError(error)

    def orphans(self) -> pa.Table | None:
        """Return the rows of the `labels` table that belong to no source."""
        return self.given.labels.orphan_rows(self._recipe.splits) if self.given.labels else None
