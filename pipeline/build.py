"""One run, top to bottom: discover, plan, execute, commit."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from faceshard import __version__
from faceshard.errors import FaceshardError
from faceshard.pipeline.annotate.annotator import Marker
from faceshard.pipeline.annotate.findings import read_findings
from faceshard.pipeline.annotate.plan import MarkPlan
from faceshard.pipeline.cli.summary import describe_changes
from faceshard.pipeline.cli.terminal import say
from faceshard.pipeline.execute.executor import Executor, RunOptions
from faceshard.pipeline.execute.packing import extract_tasks, hash_tasks, longest_first, measure_tasks
from faceshard.pipeline.models.job import JobModels
from faceshard.pipeline.plan import fingerprint
from faceshard.pipeline.plan.merge import plan_merges
from faceshard.pipeline.plan.planner import Plan, Planner
from faceshard.pipeline.plan.state import State, read_state
from faceshard.pipeline.sources.discover import discover
from faceshard.pipeline.versions import guard
from faceshard.pipeline.versions.commit import commit, publish, tidy, with_every_table
from faceshard.pipeline.versions.forgotten import Forgotten
from faceshard.pipeline.versions.record import Report, count_sources, now, read_problems
from faceshard.schemas.recipe import Recipe
from faceshard.store.manifest import Manifest, Part
from faceshard.workers.storage.locate import open_store
from faceshard.workers.tasks.messages import Job, Repack, Task


@dataclass(frozen=True)
class Request:
    sources: Sequence[str]
    out: str
    recipe: Recipe = Recipe()  # noqa: RUF009 (frozen)
    models: Path | None = None
    run: RunOptions = RunOptions()  # noqa: RUF009 (frozen)
    force: bool = False
    retry_failed: bool = False
    rehash: bool = False


def build(request: Request) -> Report:
    """Bring the dataset up to date with the sources, as one new version or none."""
    return _Run(request).build()


def dry_run(request: Request) -> tuple[Report, Plan]:
    """What `build` would do. Nothing is written; `report.error` says if it would be refused."""
    return _Run(replace(request, run=replace(request.run, workers=0))).rehearse()


class _Run:
    def __init__(self, request: Request) -> None:
        self._began = time.monotonic()
        self._request = request
        self._models = JobModels(request.recipe, request.models)
        self._store = open_store(request.out)
        self._report = Report(self._store.location)
        self._is_new = not self._store.is_dataset()
        self._found = discover(request.sources, sequences=request.recipe.decode.sequences)
        self._executor = Executor(request.run, self._models.fetch, self._found.samples)
        if self._is_new and not self._found.sources:
            raise FaceshardError(
                f"No video or photo in {', '.join(request.sources)} ({self._found.skipped:,} other files)."
            )
        self._marker = Marker(request.recipe, self._found, self._report)

    def rehearse(self) -> tuple[Report, Plan]:
        state = read_state(self._store)
        job = self._job(state)
        plan = self._plan(state, job)
        if not self._request.recipe.dedup.enabled:  # which videos are duplicates is not known yet
            self._count_marks(plan, self._marks(job, state, plan.kept))
        try:
            self._guard(plan, state)
        except guard.CommitRefusedError as refusal:
            self._report.error = str(refusal)
        return self._report, plan

    def build(self) -> Report:
        self._marker.check_any_match()
        if self._is_new:
            self._executor.prepare()  # before a folder appears that could never be filled
        report = self._report
        with self._store.lock():
            try:
                with self._executor:
                    self._update()
            except BaseException as error:
                refused = isinstance(error, guard.CommitRefusedError)
                report.outcome = (
                    "refused" if refused else "failed" if isinstance(error, Exception) else "stopped"
                )
                report.error = str(error) or None
                raise
            finally:
                report.device, report.actors = self._executor.device, self._executor.actors
                report.actor_memory_bytes = self._executor.actor_memory_bytes
                report.seconds["startup"] = self._executor.startup_seconds
                report.seconds["total"] = time.monotonic() - self._began
                with suppress(OSError):  # on a full disk, the first error is the one to show
                    report.save(self._store)
        return report

    def _update(self) -> None:
        store, report = self._store, self._report
        state = read_state(store)
        if state.head and state.is_sound:  # a run may have died right after its commit
            publish(store, state.head)
            tidy(store, state.head)
            self._describe(state.head)
        job = self._job(state)
        plan = self._plan(state, job)
        self._guard(plan, state)
        marks = self._marks(job, state, plan.kept) if self._is_current(state, plan) else None
        if state.head and marks and not marks.tasks and marks.digests.items() <= state.head.built_by.items():
            report.outcome, report.problems = "unchanged", read_problems(store, state.head.parts)
            return

        if marks:
            self._count_marks(plan, marks)
        say(f"faceshard {__version__}, building version {job.version}: {describe_changes(report)}")
        for reason in report.reasons:
            say(f"  because {reason}")
        began, startup = time.monotonic(), self._executor.startup_seconds
        parts = self._extract(plan, job)
        report.problems = read_problems(store, parts)
        if not self._request.force:
            guard.check_failures(
                plan, state, {each.source for each in report.problems if each.status == "failed"}
            )
        if not marks:
            marks = self._marks(job, state, parts)
            self._count_marks(plan, marks)
        staying, merges = plan_merges(
            [*marks.staying, *self._executor.run(job, marks.tasks, "Labelling").parts]
        )
        manifest = self._manifest(job, [*staying, *self._executor.run(job, merges, "Merging").parts], marks)
        commit(store, manifest)
        report.outcome = "committed"
        report.seconds["work"] = time.monotonic() - began - (self._executor.startup_seconds - startup)
        self._describe(manifest)

    def _job(self, state: State) -> Job:
        recipe, shape = self._request.recipe, self._marker.given.shape
        made_with = fingerprint.made_with(recipe, self._models.sha256, shape)
        return Job(self._store, state.latest + 1, recipe, made_with, shape)

    def _plan(self, state: State, job: Job) -> Plan:
        request, report, found = self._request, self._report, self._found
        planner = Planner(found.sources, state, job.made_with, retry_failed=request.retry_failed)
        forgotten = Forgotten.read(self._store)
        erased = forgotten.among(found.sources)
        planner.leave_out(erased)
        planner.match_by_listing(trust_stamps=not request.rehash)
        unsure = planner.worth_hashing(set(forgotten.contents.values()))
        hashes = self._executor.run(job, hash_tasks(unsure), "Hashing").hashes
        erased_copies = [name for name, sha256 in hashes.items() if sha256 in forgotten.contents]
        planner.leave_out(erased_copies)
        planner.match_by_content(hashes)
        plan = planner.plan()

        report.changes, report.resumed = plan.changes, plan.resumed
        report.skipped_files, report.forgotten_files = found.skipped, len(erased) + len(erased_copies)
        report.unlisted_folders = {folder: cause for folder, cause in found.blind_spots.items() if cause}
        if state.head:
            report.reasons = fingerprint.differences(state.head, request.recipe, self._models.sha256)
        return plan

    def _guard(self, plan: Plan, state: State) -> None:
        if not self._request.force:
            guard.check_removals(plan, state, self._found)
            guard.check_labels_stay(self._marker.given, state)

    def _is_current(self, state: State, plan: Plan) -> bool:
        work = plan.copies or plan.recrops or plan.extract or plan.changes or plan.resumed
        return state.is_sound and not work and not self._report.reasons

    def _extract(self, plan: Plan, job: Job) -> list[Part]:
        executor, report = self._executor, self._report
        tasks: list[Task] = []
        if plan.extract or plan.recrops:
            workers = executor.workers(job)
            reads_whole = job.recipe.needs_detector or job.recipe.clips.mode != "random"
            measures = measure_tasks(plan.extract, workers) if reads_whole else []
            lengths = executor.run(job, measures, "Measuring").lengths
            tasks += longest_first(extract_tasks(plan.extract, plan.recrops, workers), lengths)
        tasks += [Repack((keep,)) for keep in plan.copies]
        done = executor.run(job, tasks, "Building")
        report.frames_processed, report.stage_seconds = done.frames, dict(done.seconds)
        return [*plan.kept, *done.parts]

    def _marks(self, job: Job, state: State, parts: list[Part]) -> MarkPlan:
        return self._marker.plan(job, state, parts, partial(self._executor.run, job, label="References"))

    def _count_marks(self, plan: Plan, marks: MarkPlan) -> None:
        plan.fates = dict.fromkeys(marks.changed, "relabelled") | plan.fates
        plan.marked_bytes = sum(task.bytes for task in marks.tasks)
        self._report.changes = plan.changes
        self._report.label_notes = marks.notes

    def _manifest(self, job: Job, parts: list[Part], marks: MarkPlan) -> Manifest:
        return Manifest(
            version=job.version,
            created=now(),
            recipe=job.recipe.stored(),
            built_by={
                "faceshard": __version__,
                "algorithm": str(fingerprint.ALGORITHM),
                "model_sha256": self._models.sha256,
                **marks.digests,
            },
            roots=[guard.root_mark(root) for root, count in self._found.roots.items() if count],
            counts=count_sources(parts, self._report.problems),
            changes=self._report.changes,
            reasons=self._report.reasons,
            parts=with_every_table(job, self._marker.given.shape.tables, parts, self._marker.orphans()),
            vocabularies=marks.vocabularies,
            label_notes=marks.notes,
        )

    def _describe(self, manifest: Manifest) -> None:
        report = self._report
        report.version, report.sources = manifest.version, manifest.counts
        report.frames, report.faces = manifest.rows("frames"), manifest.rows("faces")
        report.tables = {table: manifest.rows(table) for table in manifest.tables}
        report.label_notes = manifest.label_notes
        report.findings = read_findings(self._store, manifest)
