"""A run's decisions about people, from the gallery and the people file to each source's cast."""

from collections.abc import Callable, Container, Mapping, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple

from faceshard.pipeline.annotate.given import Given
from faceshard.pipeline.annotate.people.casts import Casts, Past, decide_casts, looks_of, read_casts
from faceshard.pipeline.annotate.people.choices import Choices, Version
from faceshard.pipeline.annotate.people.group import Photos
from faceshard.pipeline.annotate.people.lookalikes import find_lookalikes
from faceshard.pipeline.annotate.people.sides import leading_tracks
from faceshard.pipeline.execute.backlog import Backlog
from faceshard.pipeline.plan.state import Known, Listed, State
from faceshard.schemas.steps import digest_of, kind_of
from faceshard.store.shards import read_rows
from faceshard.workers.tasks.messages import Job, Task

if TYPE_CHECKING:
    from faceshard.pipeline.models.job import JobModels

_REVISION = 2  # raise it when the same looks would give another cast


class People(NamedTuple):
    """What a run has decided about people. With people off there are no casts."""

    casts: Casts
    past: Past
    lookalikes: Callable[[Container[str]], dict[str, str]]  # `find_lookalikes`, given who has a draw


def decide_people(
    job: Job,
    state: State,
    parts: Listed,
    was: Mapping[str, Known],
    given: Given,
    choices: Choices,
    models: "JobModels",
    run: Callable[[Sequence[Task]], Backlog],
) -> People:
    """Decide every source's cast, if people are on, and follow the people file's choices."""
    store, threshold = job.store, job.recipe.people.threshold
    built_by, gallery = state.head.built_by if state.head else {}, given.gallery
    past = Past(
        state.intact(),
        read_casts(store, state),
        was,
        int(built_by.get("last_id", 0)),
        same_recogniser=models.recogniser_digests.items() <= built_by.items(),
        same_gallery=built_by.get("gallery", "") == (gallery.digest if gallery else ""),
    )

    @cache
    def tracked_by(kind: str) -> str:
        return digest_of([job.made_with.get(f"{kind}.{step}") for step in ("track", "recognise")])

    def basis(row: Known) -> str:
        labels = given.labels and (given.labels.digest(row.source), choices.typed(row.source))
        steps = tracked_by(kind_of(row.kind, row.given))
        return digest_of(
            _REVISION,
            row.sha256,
            row.status,
            (row.given or b"").hex() + (row.selection or ""),
            steps,
            gallery and gallery.digest,
            labels,
        )

    casts = Casts(last_id=past.last_id)
    if threshold:
        bases = {row.source: basis(row) for _, rows in parts for row in rows}
        casts = decide_casts(
            store,
            parts,
            bases,
            past,
            threshold,
            lambda: Photos(*gallery.embeddings(store, models)) if gallery else None,
            lambda searches: list(map(run(searches).neighbours.pop, searches)),
        )
    if choices.has_faces:
        now = Version(store, parts, lambda name: casts.of.get(name, ()))
        before = Version(store, past.parts, lambda name: past.casts.get(name, ()))
        choices.follow(
            now, before, was, lambda row: digest_of(row.sha256, tracked_by(row.kind) + (row.selection or ""))
        )
    _mark_leads(job, parts, casts, given, choices)
    return People(casts, past, partial(find_lookalikes, store, parts, casts, threshold or 0))


def _mark_leads(job: Job, parts: Listed, casts: Casts, given: Given, choices: Choices) -> None:
    """Fill in `leads` for the sources that this run has decided."""
    crowded = set()
    for name in casts.ancestors:
        *people, unjudged = casts.of[name]
        if len(people) == 1 and not unjudged.tracks:
            casts.of[name] = people[0]._replace(leads=True), unjudged
        elif people:
            crowded.add(name)
    for part, rows in parts if crowded else ():
        if crowded.isdisjoint(row.source for row in rows):
            continue
        listed = read_rows(job.store, part.of("sources"), ["source", "width", "height"])
        sizes = {row["source"]: (row["width"], row["height"]) for row in listed}
        for name, looks in looks_of(job.store, [(part, rows)], crowded):
            *people, unjudged = cast = casts.of[name]
            labels = given.labels.of([name]) if given.labels and name in given.labels else None
            tracks = leading_tracks(looks, cast, sizes[name], labels, choices.of(None) | choices.of(name))
            casts.of[name] = (
                *(each._replace(leads=not tracks.isdisjoint(each.tracks)) for each in people),
                unjudged,
            )
