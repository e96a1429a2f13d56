"""Deciding, for each source, whether its rows can be kept, copied, cropped again or must be made."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from faceshard.pipeline.plan.state import Known, State
from faceshard.store.manifest import Part
from faceshard.workers.decode.source import Source
from faceshard.workers.tasks.messages import Keep


@dataclass
class Plan:
    """Attributes:
    kept: parts that stay as they are.
    copies: rows that move to a new part, because they or others in theirs change.
    recrops: sources whose landmarks are reused.
    extract: sources for the detector.
    removed: sources of the latest version that are gone.
    fates: for each source that is not unchanged, what happens to it.
    resumed: how many sources an unfinished run has already done.
    annotated_bytes: of the parts that are copied to give them new labels or splits.
    """

    kept: list[Part] = field(default_factory=list)
    copies: list[Keep] = field(default_factory=list)
    recrops: list[Keep] = field(default_factory=list)
    extract: list[Source] = field(default_factory=list)
    removed: list[Known] = field(default_factory=list)
    fates: dict[str, str] = field(default_factory=dict)
    resumed: int = 0
    annotated_bytes: int = 0

    @property
    def changes(self) -> dict[str, int]:
        return dict(Counter(self.fates.values()) + Counter(removed=len(self.removed)))


class _Held(NamedTuple):
    part: Part
    row: Known


class Planner:
    """Matches sources with the rows that exist: by listing first, then by content."""

    def __init__(
        self, sources: dict[str, Source], state: State, made_with: dict[str, str], *, retry_failed: bool
    ) -> None:
        self._sources, self._state, self._made_with = sources, state, made_with
        self._retry_failed = retry_failed
        self._matches: dict[str, _Held] = {}
        self._unmatched = dict(sources)
        self._free: list[_Held] = []

    def match_by_listing(self, *, trust_stamps: bool) -> None:
        for held in self._reusable():
            row = held.row
            source = self._unmatched.get(row.source)
            if trust_stamps and source and _listed_alike(source, row):
                self._match(source, held)
            elif row.sha256:
                self._free.append(held)

    def worth_hashing(self, other_sizes: set[int]) -> list[Source]:
        """Unmatched sources that may be known ones, touched or moved, or have one of `other_sizes`."""
        sizes = {held.row.size for held in self._free} | other_sizes
        return [source for source in self._unmatched.values() if source.size in sizes]

    def match_by_content(self, hashes: dict[str, str]) -> None:
        free: defaultdict[tuple[str, bytes, str | None], list[_Held]] = defaultdict(list)
        for held in self._free:
            source, content = (
                self._unmatched.get(held.row.source),
                (held.row.kind, held.row.given or b"", held.row.sha256),
            )
            if source and (source.kind, source.given, hashes.get(source.name)) == content:
                self._match(source, held)
            else:
                free[content].append(held)
        for name, sha256 in hashes.items():
            source = self._unmatched.get(name)
            if source and free[source.kind, source.given, sha256]:
                self._match(source, free[source.kind, source.given, sha256].pop(0))

    def leave_out(self, names: Iterable[str]) -> None:
        for name in names:
            del self._unmatched[name]

    def plan(self) -> Plan:
        plan = Plan(extract=list(self._unmatched.values()))
        copied: defaultdict[str, dict[str, Source]] = defaultdict(dict)
        recropped: defaultdict[str, dict[str, Source]] = defaultdict(dict)
        for name, (part, row) in self._matches.items():
            again = row.faces and self._differs(part, "crop")
            (recropped if again else copied)[part.id][row.source] = self._sources[name]

        for part, rows in self._state.parts:
            taken = copied[part.id]
            as_they_are = len(taken) == len(rows) and all(_listed_alike(taken[r.source], r) for r in rows)
            if rows and as_they_are:
                plan.kept.append(part)
            elif taken:
                plan.copies.append(Keep(part, taken))
            if recropped[part.id]:
                plan.recrops.append(Keep(part, recropped[part.id]))
        self._describe(plan)
        return plan

    def _reusable(self) -> Iterator[_Held]:
        """Rows that need no new crop come first."""
        for part, rows in sorted(self._state.parts, key=lambda each: self._differs(each[0], "crop")):
            for row in rows:
                retry = row.may_pass or (self._retry_failed and row.status != "ok")
                if not retry and not self._differs(part, row.kind):
                    yield _Held(part, row)

    def _match(self, source: Source, held: _Held) -> None:
        self._matches[source.name] = held
        del self._unmatched[source.name]

    def _differs(self, part: Part, stage: str) -> bool:
        return part.made_with.get(stage) != self._made_with[stage]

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
        listed_alike = _listed_alike(source, old.row)
        if match.row.sha256 != old.row.sha256 if match else not listed_alike:
            return "changed"
        if self._differs(old.part, source.kind):
            return "rebuilt"
        if any(old.part is part for part, _ in self._state.damaged):
            return "repaired"
        if match is None:
            return "changed" if old.row.status == "ok" else "retried"
        if old.row.faces and self._differs(old.part, "crop"):
            return "recropped"
        if self._differs(old.part, "split"):
            return "resplit"
        return None if listed_alike else "touched"


def _listed_alike(source: Source, row: Known) -> bool:
    return (source.name, source.kind, source.size, source.stamp, source.given) == (
        row.source,
        row.kind,
        row.size,
        row.stamp,
        row.given or b"",
    )
