"""A build from top to bottom: find the sources, plan, run the tasks, annotate and commit."""

import os
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from faceshard import __version__
from faceshard.errors import FaceshardError, UnfitFeatureError
from faceshard.pipeline.annotate.annotator import Annotator
from faceshard.pipeline.annotate.findings import read_findings
from faceshard.pipeline.annotate.plan import AnnotationPlan
from faceshard.pipeline.cli.summary import describe_changes, reason_lines
from faceshard.pipeline.cli.terminal import say
from faceshard.pipeline.execute.executor import Executor, RunOptions
from faceshard.pipeline.execute.packing import (
    extract_tasks,
    hash_tasks,
    longest_first,
    measure_tasks,
    refill_tasks,
)
from faceshard.pipeline.models.job import JobModels
from faceshard.pipeline.plan import fingerprint
from faceshard.pipeline.plan.merge import plan_merges
from faceshard.pipeline.plan.planner import Plan, Planner
from faceshard.pipeline.plan.recipe import stored_recipe
from faceshard.pipeline.plan.state import State, read_head, read_state
from faceshard.pipeline.sources.discover import discover, leave_out
from faceshard.pipeline.versions import guard
from faceshard.pipeline.versions.commit import commit, publish, tidy, with_every_table
from faceshard.pipeline.versions.forgotten import Forgotten
from faceshard.pipeline.versions.record import RunRecord, count_sources, now, read_problems
from faceshard.schemas.load import Settings
from faceshard.schemas.recipe import Recipe
from faceshard.schemas.steps import signatures
from faceshard.store.layout import VERSIONS, versions_among
from faceshard.store.manifest import Manifest, Part
from faceshard.workers.decode.source import Source
from faceshard.workers.storage.base import Store
from faceshard.workers.storage.locate import open_store
from faceshard.workers.tasks.messages import Job, Repack, Task

_LOCK_SECONDS = 300


@dataclass(frozen=True)
class Request:
    sources: Sequence[str]
    out: str
    recipe: Recipe | None = None  # by default, the one that the dataset has, changed by `settings`
    models: Path | None = None
    run: RunOptions = RunOptions()  # noqa: RUF009 (frozen)
    force: bool = False
    retry_failed: bool = False
    rehash: bool = False
    settings: Settings = ()
    labels: str | Sequence[str] | None = None
    listed: str | None = None  # a file that names the sources and stretches to build


class BugError(FaceshardError):
    """The run met an error that no input or setting explains. That error is this one's `__cause__`."""


def build(request: Request) -> RunRecord:
    """Bring the dataset up to date with the sources, as one new version or none."""
    began, store = time.monotonic(), open_store(request.out)
    is_new = not store.is_dataset()
    with ExitStack() as held:
        if not is_new:  # first, so that no other run changes what this one reads
            _outwait_last_attempt(store)
            held.enter_context(store.lock())
        run = _Run(request, store, began, is_new=is_new)
        run.check(held)
        if is_new:  # last, so that no folder appears that could never be filled
            held.enter_context(store.lock())
        return run.build()


def _outwait_last_attempt(store: Store) -> None:
    """Let a job that Slurm has requeued wait for the lock, which can outlive a lost node on S3 and NFS."""
    if os.environ.get("SLURM_RESTART_COUNT") and store.is_locked():
        say(f"Waiting up to {_LOCK_SECONDS} s for the lock of this job's last attempt to end")
        deadline = time.monotonic() + _LOCK_SECONDS
        while store.is_locked() and time.monotonic() < deadline:
            time.sleep(1)


def dry_run(request: Request) -> tuple[RunRecord, Plan, list[str]]:
    """Work out what `build` would do, and write nothing. `record.error` says if it would be refused.

    The lines explain how the tables of labels are read.
    """
    store, alone = open_store(request.out), replace(request, run=replace(request.run, workers=0))
    return _Run(alone, store, time.monotonic(), is_new=not store.is_dataset()).rehearse()


class _Run:
    def __init__(self, request: Request, store: Store, began: float, *, is_new: bool) -> None:
        self._request, self._store, self._began, self._is_new = request, store, began, is_new
        recipe = request.recipe or stored_recipe(store, request.settings)
        self._recipe = recipe = recipe.with_labels(request.labels) if request.labels else recipe
        head = read_head(store, versions_among(store.list(VERSIONS))) if recipe.crop_features else None
        stall_seconds = None if request.run.workers == 0 else request.run.stall_seconds
        self._models = JobModels(recipe, request.models, head, stall_seconds)
        self._record = RunRecord(store.location)
        self._found = discover(request.sources, sequences=recipe.decode.sequences)
        self._forgotten = Forgotten.read(store)
        if self._forgotten.names:
            leave_out(self._found, self._forgotten.skips)
            self._forgotten.add_spellings(self._found.left_out)  # 0.2.0 recorded none
        self._chosen = None
        if request.listed is not None:
            from faceshard.pipeline.sources.chosen import Chosen

            self._chosen = Chosen(request.listed, self._found, self._forgotten)
        self._executor = Executor(request.run, self._models.fetch, self._found.samples)
        if is_new and not self._found.sources:
            raise FaceshardError(
                f"No video or photo in {', '.join(request.sources)} ({self._found.skipped:,} other files)."
            )
        self._annotator = Annotator(recipe, self._found, store, self._forgotten, self._record, self._models)
        self._models.features.expect(self._models.features.available)  # until the plan says which

    def check(self, held: ExitStack) -> None:
        """Refuse a run that cannot work. Actors that start meanwhile are ended with `held` at the latest."""
        held.enter_context(self._executor)
        self._annotator.check_any_match()
        if self._is_new:
            self._executor.expect(self._found.sources.values())
            self._executor.prepare()

    def rehearse(self) -> tuple[RunRecord, Plan, list[str]]:
        state = read_state(self._store)
        job = self._job(state)
        plan = self._plan(state, job)
        # Which videos are duplicates is not known yet, and a gallery's embeddings would have to be written.
        if not (self._recipe.dedup.enabled or self._recipe.people.gallery):
            self._count_annotations(plan, self._annotations(job, state, plan.kept))
        self._check_list(state, plan.kept)
        try:
            self._guard(plan, state)
        except (guard.CommitRefusedError, UnfitFeatureError) as refusal:
            self._record.error = str(refusal)
        labels = self._annotator.given.labels
        return self._record, plan, labels.explanation if labels else []

    def build(self) -> RunRecord:
        record, is_recorded = self._record, True
        try:
            with self._executor:
                self._update()
        except BaseException as error:
            is_recorded = not isinstance(error, UnfitFeatureError)  # like any other wrong setting
            refused = isinstance(error, guard.CommitRefusedError)
            record.outcome = "refused" if refused else "failed" if isinstance(error, Exception) else "stopped"
            record.error = str(error) or None
            if isinstance(error, Exception) and not isinstance(error, FaceshardError | OSError):
                record.error = (
                    f"A bug in faceshard ended the run ({type(error).__name__}). No source is to blame, "
                    f"and the dataset is intact. The traceback is in {record.log(self._store, error)}"
                )
                raise BugError(record.error) from error
            raise
        finally:
            record.device, record.actors = self._executor.device, self._executor.actors
            record.gpu_share = self._executor.gpu_share
            record.actor_memory_bytes = self._executor.actor_memory_bytes
            record.seconds["startup"] = self._executor.startup_seconds
            record.seconds["total"] = time.monotonic() - self._began
            with suppress(OSError):  # on a full disk, the first error is the one to show
                if is_recorded:
                    record.save(self._store)
        return record

    def _update(self) -> None:
        store, record = self._store, self._record
        state = read_state(store)
        if state.head and state.is_sound:  # a run may have died right after its commit
            publish(store, state.head)
            tidy(store, state.head)
            self._describe(state.head)
        job = self._job(state)
        plan = self._plan(state, job)
        self._guard(plan, state)
        annotations = self._annotations(job, state, plan.kept) if self._is_current(state, plan) else None
        if (
            state.head
            and annotations
            and not annotations.tasks
            and annotations.digests.items() <= state.head.built_by.items()
        ):
            self._annotator.remember()
            self._check_list(state, plan.kept)
            record.outcome, record.problems = "unchanged", read_problems(store, state.head.parts)
            return

        if annotations:
            self._count_annotations(plan, annotations)
        say(f"faceshard {__version__}, building version {job.version}: {describe_changes(record)}")
        for line in reason_lines(record):
            say(line)
        began, startup = time.monotonic(), self._executor.startup_seconds
        self._annotator.check_gallery(store)
        parts = self._extract(plan, job)
        record.problems = read_problems(store, parts)
        self._check_list(state, parts)
        if not self._request.force:
            guard.check_failures(
                plan, state, {each.source for each in record.problems if each.status == "failed"}
            )
        if not annotations:
            annotations = self._annotations(job, state, parts)
            self._count_annotations(plan, annotations)
        staying, merges = plan_merges(
            [*annotations.staying, *self._executor.run(job, annotations.tasks, "Labelling").parts]
        )
        manifest = self._manifest(
            job, state, [*staying, *self._executor.run(job, merges, "Merging").parts], annotations
        )
        if not self._request.force:
            guard.check_values_stay(store, state, plan, manifest, self._found)
        self._annotator.remember()
        if self._forgotten.names:  # the spellings must outlast the erased files that showed them
            self._forgotten.write(store)
        commit(store, manifest)
        record.outcome = "committed"
        record.seconds["work"] = time.monotonic() - began - (self._executor.startup_seconds - startup)
        self._describe(manifest)

    def _job(self, state: State) -> Job:
        recogniser, shape = self._models.recogniser, self._annotator.shape
        recipe = self._recipe.with_people(recogniser.threshold if recogniser else None)
        made_with = fingerprint.made_with(recipe, self._models.digests, shape)
        return Job(self._store, state.latest + 1, recipe, made_with, shape.schemas)

    def _plan(self, state: State, job: Job) -> Plan:
        request, record, found = self._request, self._record, self._found
        known: dict[str, str] = {}

        def hashes_of(sources: list[Source]) -> dict[str, str]:
            tasks = hash_tasks([source for source in sources if source.name not in known])
            known.update(self._executor.run(job, tasks, "Hashing").hashes)
            return {source.name: known[source.name] for source in sources if source.name in known}

        self._annotator.follow_moves(state, hashes_of)
        planner = Planner(found.sources, state, job, retry_failed=request.retry_failed)
        forgotten = self._forgotten
        planner.match_by_listing(trust_stamps=not request.rehash)
        hashes = hashes_of(planner.worth_hashing(set(forgotten.contents.values())))
        erased_copies = [name for name, sha256 in hashes.items() if sha256 in forgotten.contents]
        planner.leave_out(erased_copies)
        planner.match_by_content(hashes)
        plan = planner.plan()

        record.changes, record.resumed, record.steps = plan.changes, plan.resumed, dict(plan.steps)
        record.skipped_files, record.forgotten_files = found.skipped, len(found.left_out) + len(erased_copies)
        record.files_not_in_list = len(found.unlisted)
        record.unlisted_folders = {folder: cause for folder, cause in found.blind_spots.items() if cause}
        if state.head:
            record.reasons = fingerprint.differences(state.head, self._recipe, self._models.digests)
            if ("list" in state.head.built_by) != bool(self._chosen):
                record.reasons.append(f"the run {'now has a' if self._chosen else 'no longer has a'} --list")
        return plan

    def _check_list(self, state: State, parts: list[Part]) -> None:
        """Note the list's entries that find no file, or lie past the end of one in `parts`."""
        if self._chosen:
            ledgers = state.ledgers(self._store, parts)
            seconds = {row.source: row.seconds for rows in ledgers for row in rows}
            self._record.list_notes = list(self._chosen.notes(seconds))

    def _guard(self, plan: Plan, state: State) -> None:
        self._models.features.expect(plan.features)
        if not self._request.force:
            guard.check_list(self._store, plan, state, self._found, has_list=bool(self._chosen))
            guard.check_removals(plan, state, self._found)
            guard.check_contents_stay(
                self._store, state, self._recipe, self._annotator.given, self._annotator.shape
            )

    def _is_current(self, state: State, plan: Plan) -> bool:
        work = plan.copies or plan.redo or plan.refill or plan.extract or plan.changes or plan.resumed
        return state.is_sound and not work and not self._record.reasons

    def _extract(self, plan: Plan, job: Job) -> list[Part]:
        executor, record = self._executor, self._record
        tasks: list[Task] = []
        if plan.extract or plan.redo:
            executor.expect(plan.extract)
            workers = executor.workers(job)
            reads_whole = job.recipe.needs_detector or job.recipe.clips.mode != "random"
            measures = measure_tasks(plan.extract, workers) if reads_whole else []
            lengths = executor.run(job, measures, "Measuring").lengths
            tasks += longest_first(extract_tasks(plan.extract, plan.redo, workers), lengths)
        if plan.refill:
            tasks += refill_tasks(plan.refill, executor.workers(job))
        tasks += [Repack((keep,)) for keep in plan.copies]
        done = executor.run(job, tasks, "Building")
        record.frames_processed, record.stage_seconds = done.frames, dict(done.seconds)
        return [*plan.kept, *done.parts]

    def _annotations(self, job: Job, state: State, parts: list[Part]) -> AnnotationPlan:
        return self._annotator.plan(job, state, parts, partial(self._executor.run, job, label="Comparing"))

    def _count_annotations(self, plan: Plan, annotations: AnnotationPlan) -> None:
        plan.fates = dict.fromkeys(annotations.changed, "relabelled") | plan.fates
        plan.annotated_bytes = sum(task.bytes for task in annotations.tasks)
        self._record.changes = plan.changes
        self._record.label_notes = annotations.notes

    def _manifest(self, job: Job, state: State, parts: list[Part], annotations: AnnotationPlan) -> Manifest:
        if annotations.people:
            from faceshard.pipeline.annotate.people.table import people_part

            parts = [
                *parts,
                people_part(job, state, annotations.people, annotations.digests["people"], parts),
            ]
        every = with_every_table(job, self._annotator.shape.tables, parts, self._annotator.orphans())
        return Manifest(
            version=job.version,
            created=now(),
            recipe=self._recipe.stored(),
            built_by={
                "faceshard": __version__,
                **self._models.digests,
                **annotations.digests,
                **({"list": "given"} if self._chosen else {}),
            },
            roots=[guard.root_digest(root) for root, count in self._found.roots.items() if count],
            counts=count_sources(parts, self._record.problems),
            changes=self._record.changes,
            reasons=self._record.reasons,
            # The steps' digests follow from the recipe, so a manifest need not repeat them for each part.
            parts=tuple(replace(part, made_with={"columns": part.made_with["columns"]}) for part in every),
            vocabularies=annotations.vocabularies,
            label_notes=annotations.notes,
            steps=signatures(),
            features=self._models.features.traits,
        )

    def _describe(self, manifest: Manifest) -> None:
        record = self._record
        record.version, record.sources = manifest.version, manifest.counts
        record.frames, record.faces = manifest.rows("frames"), manifest.rows("faces")
        record.tables = {table: manifest.rows(table) for table in manifest.tables}
        record.label_notes = manifest.label_notes
        record.findings = read_findings(self._store, manifest)
