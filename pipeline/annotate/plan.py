"""Deciding each source's annotations, and which parts do not have them yet."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from faceshard.pipeline.annotate.given import Given
from faceshard.pipeline.annotate.identities import identities, share_draws
from faceshard.pipeline.plan.state import Known
from faceshard.schemas.steps import digest_of
from faceshard.store.manifest import Part
from faceshard.workers.tasks.messages import Annotate, Annotations, Job

Listed = Sequence[tuple[Part, Sequence[Known]]]


@dataclass(frozen=True)
class Duplicates:
    """What de-duplication has decided for this run."""

    of: dict[str, str] = field(default_factory=dict)  # each duplicate's `duplicate_of`
    similar: dict[str, tuple[str, ...]] = field(default_factory=dict)  # `similar_to`, where there is one
    # What videos drew their split from, by SHA-256, if it was another video. They keep it if that one goes.
    inherited: dict[str, str] = field(default_factory=dict)
    placed: Container[str] = ()  # the SHA-256 of each video whose split no similar video may move
    unreadable_references: Sequence[str] = ()
    digest: str = ""  # of the settings and references that the verdicts depend on


@dataclass
class AnnotationPlan:
    """The parts whose annotations are up to date, and the tasks that rewrite the others."""

    staying: list[Part] = field(default_factory=list)
    tasks: list[Annotate] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)  # the sources whose annotations change
    vocabularies: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    digests: dict[str, str] = field(default_factory=dict)  # for the manifest's `built_by`


def plan_annotations(job: Job, parts: Listed, given: Given, found: Duplicates) -> AnnotationPlan:
    """Decide every source's labels, tags and split, and plan to rewrite the parts that lack them."""
    duplicates = found.of
    plan, labels, recipe = AnnotationPlan(notes=list(given.notes)), given.labels, job.recipe
    plain = not (given or duplicates or found.similar or found.inherited or recipe.splits.folds)
    own = {} if plain else {row.source: row.sha256 for _, rows in parts for row in rows}
    hashes = {name: found.inherited.get(sha256 or "", sha256) for name, sha256 in own.items()}
    hashes |= share_draws(hashes, found.similar, lambda name: own[name] in found.placed)
    drawn_from = identities(hashes, labels.subjects if labels else {}, duplicates)
    sides = labels.sides(drawn_from, recipe.splits) if labels else {}
    tags: Mapping[str, Mapping[str, list[str] | None]] = {}
    if given.tags:
        counted = {
            row.source
            for _, rows in parts
            for row in rows
            if row.status != "failed"
            and row.source not in duplicates
            and (row.kind != "photo" or recipe.clips.mode == "none")  # a photo gives no clip
        }
        final = given.tags.among(counted)
        tags, plan.vocabularies, plan.notes = final.by_source, final.taxonomy, final.notes
    if labels is not None:
        plan.vocabularies = labels.vocabularies()
    settings = digest_of(recipe.splits.model_dump(), recipe.join.max_surplus, job.made_with["columns"])
    plan.digests = {"labels": "", "duplicates": found.digest}
    if given:
        plan.digests["labels"] = digest_of(
            settings, labels and labels.digest(None), plan.vocabularies, plan.notes
        )

    def annotations_of(row: Known) -> Annotations:
        name = row.source
        annotations = Annotations(
            drawn_from.get(name, row.sha256),
            duplicates.get(name),
            tuple(tags.get(name, {}).items()),
            labels.lines.get(name) if labels else None,
            tuple(given.people.get(name, {}).items()),
            sides.get(drawn_from.get(name)),
            found.similar.get(name),
        )
        if not (given or recipe.splits.folds) and annotations == Annotations(row.sha256):
            return annotations  # as an actor first writes it
        return annotations._replace(digest=digest_of(settings, annotations, labels and labels.digest(name)))

    for part, rows in parts:
        annotations = (
            {}
            if plain and not any(row.annotations for row in rows)
            else {row.source: annotations_of(row) for row in rows}
        )
        changed = [
            row.source for row in rows if annotations and row.annotations != annotations[row.source].digest
        ]
        if changed or any(
            part.made_with.get(stage) != job.made_with[stage] for stage in ("columns", "annotate")
        ):
            annotations = annotations or {row.source: Annotations(row.sha256) for row in rows}
            plan.tasks.append(Annotate(part, annotations, None if labels is None else labels.of(annotations)))
            plan.changed += changed
        else:
            plan.staying.append(part)
    return plan
