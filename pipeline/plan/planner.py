"""Deciding for each source whether its rows are kept, copied, partly redone or made from nothing."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

from faceshard.pipeline.plan.state import Known, State
from faceshard.schemas.steps import (
    FEATURE_PREFIX,
    Kind,
    changed_steps,
    features_among,
    kind_of,
    running,
    without_features,
)
from faceshard.store.manifest import Part
from faceshard.workers.decode.source import Source
from faceshard.workers.tasks.messages import Job, Keep

_CROPPING = {"mesh", "smooth", "crop", "recognise"}


@dataclass
class Plan:
    """The work that brings a dataset up to date."""

    kept: list[Part] = field(default_factory=list)
    copies: list[Keep] = field(default_factory=list)  # rows that only move to a new part
    redo: list[Keep] = field(default_factory=list)  # sources of which some steps are out of date
    refill: list[Keep] = field(default_factory=list)  # those of which only features are out of date
    features: set[str] = field(default_factory=set)  # the features whose models have to run
    extract: list[Source] = field(default_factory=list)  # sources that go through every step
    removed: list[Known] = field(default_factory=list)
    fates: dict[str, str] = field(default_factory=dict)  # what happens to each source that changes
    steps: Counter[str] = field(default_factory=Counter)  # for how many sources each step is out of date
    resumed: int = 0  # sources that an unfinished run has already done
    annotated_bytes: int = 0  # in the parts that are rewritten to give them new labels or splits

    @property
    def changes(self) -> dict[str, int]:
        return dict(Counter(self.fates.values()) + Counter(removed=len(self.removed)))


class _Held(NamedTuple):
    """A source's rows in an existing part."""

    part: Part
    row: Known

    @property
    def kind(self) -> Kind:
        return kind_of(self.row.kind, self.row.given)


class Planner:
    """Matches the sources with the rows that exist, first by their listing and then by their content."""

    def __init__(self, sources: dict[str, Source], state: State, job: Job, *, retry_failed: bool) -> None:
        self._sources, self._state, self._made_with = sources, state, job.made_with
        self._steps = cache(partial(running, job.recipe))
        self._recipe, self._retry_failed = job.recipe, retry_failed
        self._feature_steps = [FEATURE_PREFIX + name for name in job.recipe.crop_features]
        self._changes: dict[tuple[str, Kind], set[str]] = {}
        self._matches: dict[str, _Held] = {}
        self._unmatched = dict(sources)
        self._free: list[_Held] = []
        self._damaged = {part.id for part, _ in state.damaged}

    def match_by_listing(self, *, trust_stamps: bool) -> None:
        for held in self._reusable():
            row = held.row
            source = self._unmatched.get(row.source)
            if trust_stamps and source and _listed_alike(source, row):
                self._match(source, held)
            elif row.sha256:
                self._free.append(held)

    def worth_hashing(self, other_sizes: set[int]) -> list[Source]:
        """Return the unmatched sources that are as large as a known one, or have one of `other_sizes`."""
        known = {(held.row.size, held.row.selection) for held in self._free}
        return [
            source
            for source in self._unmatched.values()
            if source.size in other_sizes or (source.size, source.selection) in known
        ]

    def match_by_content(self, hashes: dict[str, str]) -> None:
        free: defaultdict[tuple[object, ...], list[_Held]] = defaultdict(list)
        for held in self._free:
            source = self._unmatched.get(held.row.source)
            content = held.row.kind, held.row.given or b"", held.row.selection, held.row.sha256
            if source and (source.kind, source.given, source.selection, hashes.get(source.name)) == content:
                self._match(source, held)
            else:
                free[content].append(held)
        for name, sha256 in hashes.items():
            source = self._unmatched.get(name)
            if source and (alike := free[source.kind, source.given, source.selection, sha256]):
                self._match(source, alike.pop(0))

    def leave_out(self, names: Iterable[str]) -> None:
        for name in names:
            del self._unmatched[name]

    def plan(self) -> Plan:
        plan = Plan(extract=list(self._unmatched.values()))
        copied: defaultdict[str, dict[str, Source]] = defaultdict(dict)
        redone: defaultdict[str, dict[str, Source]] = defaultdict(dict)
        stale = set(self._feature_steps if plan.extract else ())
        decoded: set[str] = set()  # the parts of which more than features is out of date
        for name, held in self._matches.items():
            if changed := self._changed(held):
                plan.steps.update(
                    each for each in (*self._steps(held.kind), *self._feature_steps) if each in changed
                )
                # Smoothing follows the tracks, so the crops move wherever recognition cuts one.
                moves = "recognise" in changed and self._recipe.faces.smooth and held.kind != "photo"
                stale.update(self._feature_steps if moves else changed)
                if without_features(changed) or "aligned" not in self._recipe.faces.pictures:
                    decoded.add(held.part.id)
            (redone if changed else copied)[held.part.id][held.row.source] = self._sources[name]
        plan.features = features_among(stale.intersection(self._feature_steps))

        for part, rows in self._state.parts:
            taken, again = copied[part.id], redone[part.id]
            as_they_are = len(taken) == len(rows) and all(_listed_alike(taken[r.source], r) for r in rows)
            if again and part.id not in decoded:  # its sources without faces come along, to keep it whole
                every = taken | again
                plan.refill.append(Keep(part, {r.source: every[r.source] for r in rows if r.source in every}))
                continue
            if rows and as_they_are:
                plan.kept.append(part)
            elif taken:
                plan.copies.append(Keep(part, taken))
            if again:
                plan.redo.append(Keep(part, again))
        self._describe(plan)
        return plan

    def _reusable(self) -> Iterator[_Held]:
        """Yield the rows that save any work, from the parts that are most up to date first."""

        def distance(part: Part) -> int:
            return sum("." in key for key, _ in part.made_with.items() ^ self._made_with.items())

        for part, rows in sorted(self._state.parts, key=lambda each: distance(each[0])):
            for row in rows:
                retry = row.may_pass or (self._retry_failed and row.status != "ok")
                if not retry and not self._needs_every_step(_Held(part, row)):
                    yield _Held(part, row)

    def _changed(self, held: _Held) -> set[str]:
        """Return the steps that are out of date for these rows, or that the recipe no longer has."""
        key = _, kind = held.part.id, held.kind
        if key not in self._changes:
            self._changes[key] = changed_steps(held.part.made_with, self._made_with, kind)
        changed = self._changes[key]
        # Cropping or recognising in another way makes no difference to a source without faces.
        # Nor does any feature.
        idle = _CROPPING if f"{kind}.crop" in held.part.made_with and "crop" in self._steps(kind) else set()
        return set() if not held.row.faces and without_features(changed) <= idle else changed

    def _needs_every_step(self, held: _Held) -> bool:
        if not (changed := self._changed(held)):
            return False
        writing = {name for name, step in self._steps(held.kind).items() if step.writes}
        writing.update(self._feature_steps)
        return held.row.status == "failed" or "decode" in changed or bool(writing and writing <= changed)

    def _match(self, source: Source, held: _Held) -> None:
        self._matches[source.name] = held
        del self._unmatched[source.name]

    def _describe(self, plan: Plan) -> None:
        before = {row.source: _Held(part, row) for part, row in self._state.committed()}
        committed_ids = {held.part.id for held in before.values()}
        names = self._matches.keys() | self._unmatched.keys()
        gone: defaultdict[str | None, list[Known]] = defaultdict(list)
        for name in before.keys() - names:
            gone[before[name].row.sha256].append(before[name].row)

        for name in sorted(names):
            match, old = self._matches.get(name), before.get(name)
            if match and match.part.id not in committed_ids:
                plan.resumed += 1
            if old:
                fate = self._fate(self._sources[name], old, match)
            elif match and match.row.sha256 and gone.get(match.row.sha256):
                gone[match.row.sha256].pop()
                fate = "moved"
            else:
                fate = "added"
            if fate:
                plan.fates[name] = fate
        plan.removed = [row for rows in gone.values() for row in rows]

    def _fate(self, source: Source, old: _Held, match: _Held | None) -> str | None:
        if source.selection != old.row.selection and (source.size, source.stamp) == (
            old.row.size,
            old.row.stamp,
        ):
            return "reselected"
        listed_alike = _listed_alike(source, old.row)
        if match.row.sha256 != old.row.sha256 if match else not listed_alike:
            return "changed"
        if self._needs_every_step(old):
            return "rebuilt"
        if old.part.id in self._damaged:
            return "repaired"
        if match is None:
            return "changed" if old.row.status == "ok" else "retried"
        if changed := self._changed(old):
            steps = without_features(changed)
            return "recropped" if steps <= _CROPPING and steps - {"recognise"} else "redone"
        if old.part.made_with["annotate"] != self._made_with["annotate"]:
            return "resplit"
        return None if listed_alike else "touched"


def _listed_alike(source: Source, row: Known) -> bool:
    listed = source.name, source.kind, source.size, source.stamp, source.given, source.selection
    return listed == (row.source, row.kind, row.size, row.stamp, row.given or b"", row.selection)
