"""Deciding the side of every source and every person. What had a side keeps it until `splits` changes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from faceshard.pipeline.annotate.draws import Ties, decide_draws, groups
from faceshard.pipeline.plan.state import Known
from faceshard.schemas.sections.join import SplitRecipe
from faceshard.workers.annotate.cast import Appearance, Cast

if TYPE_CHECKING:
    from faceshard.pipeline.annotate.labels import Labels
    from faceshard.pipeline.annotate.people.decide import People


@dataclass(frozen=True)
class Duplicates:
    """What de-duplication has decided for this run."""

    of: dict[str, str] = field(default_factory=dict)  # each duplicate's `duplicate_of`
    similar: dict[str, tuple[str, ...]] = field(default_factory=dict)  # `similar_to`, where there is one
    unreadable_references: Sequence[str] = ()
    digest: str = ""  # of the settings and references that the verdicts depend on


class Sides:
    """Each source's draw and, if people are on, its cast with their draws.

    `was` has what each source was in the last version, and is empty if that had other `splits` settings.
    """

    def __init__(
        self,
        recipe: SplitRecipe,
        rows: Sequence[Known],
        was: Mapping[str, Known],
        labels: "Labels | None",
        duplicates: Duplicates,
        people: "People | None",
        *,
        stores_sound: bool,
    ) -> None:
        self._recipe, self._contents = recipe, {row.source: row.sha256 for row in rows}
        self._official = labels.official() if labels and recipe.protocol != "drawn" else {}
        self._labels, self._was, self._people = labels, was, people
        self.draws = groups(self._contents, labels.subjects if labels else {}, duplicates.of)
        self.casts: Mapping[str, Cast] = people.casts.of if people else {}
        self._kept: dict[str, str] = {}
        self._leads: dict[str, str] = {}
        self._placed: dict[str | None, str | None] = {}
        if not recipe.is_drawn:
            return

        for name, old in was.items():
            if (draw := old.draw or old.sha256) and not self._is_replaced(name):
                self._kept[name] = draw
        # A duplicate without faces or sound has no rows in any split, so it can join the kept video.
        rowless = {row.source for row in rows if not (row.faces or stores_sound)}
        placed = self._official.keys() if recipe.of("") else set()
        ties = Ties(self.draws, self._kept, rowless & duplicates.of.keys(), duplicates.similar, placed=placed)
        if people and self.casts:
            self._draw_by_person(ties, people)
        else:
            self._draw(ties)

    def _draw(self, ties: Ties) -> None:
        self.draws = decide_draws(ties)
        if self._labels:
            placed = {name: draw for name, draw in self.draws.items() if name in ties.placed}
            self._placed = self._labels.sides(placed, self._recipe)

    def _draw_by_person(self, ties: Ties, people: "People") -> None:
        from faceshard.pipeline.annotate.people.sides import choose_leads, earlier_draws, with_sides

        self._leads = leads = choose_leads(self.casts)
        ties.people = earlier_draws(people.casts, self._kept, people.past.casts if self._was else {})
        subjects = self._labels.subjects if self._labels else {}
        fixed = {
            lead
            for name, lead in leads.items()
            if name in self._kept or name in subjects or name in ties.placed
        }
        follows = people.lookalikes(fixed | ties.people.keys())
        ties.leads = {name: follows.get(lead, lead) for name, lead in leads.items()}
        self._draw(ties)
        ties.people |= {each: ties.people[other] for each, other in follows.items() if other in ties.people}
        self.casts = with_sides(people.casts, self.draws, ties.people, self.side_of, self._standing)

    def placed(self, draw: str | None) -> str | None:
        """Return the split that the labels give to a source with this draw, which replaces the drawn one."""
        return self._placed.get(draw)

    def side_of(self, draw: str | None) -> tuple[str | None, int | None]:
        return self.placed(draw) or self._recipe.of(draw), self._recipe.fold_of(draw)

    def of_person(self, draw: str | None, sources: Iterable[str]) -> tuple[str | None, int | None]:
        """Return a person's side. Where none is drawn, it is the most held-out split of their sources."""
        split, fold = self.side_of(draw)
        if not split and self._labels:
            split = self._labels.most_held_out({name: self.draws[name] for name in sources}, self._recipe)
        return split, fold

    def _is_replaced(self, name: str) -> bool:
        """Return whether the file is now of someone else, and so is no trimmed or re-encoded one."""
        if not self._people or self._was[name].sha256 == self._contents[name]:
            return False
        casts = self.casts.get(name, ()), self._people.past.cast_of(name)
        now, before = ({each.identity for each in cast[:-1]} for cast in casts)
        return self._people.past.same_recogniser and bool(now and before) and now.isdisjoint(before)

    def _standing(self, name: str, person: Appearance, old: Appearance | None) -> set[str]:
        """Return which of its split and fold a source gives a person anyway. `old` is what they were."""
        assert self._people
        # What puts a source on another side than its own person, such as a subject, outranks the recogniser.
        if person.identity == self._leads.get(name) or (
            person.leads and self._labels and name in self._labels.subjects
        ):
            return {"split", "fold"}
        standing = {"split"} if name in self._official else set()
        before = self._people.past.cast_of(name)
        if name in self._kept and (old or not before or self._was[name].sha256 == self._contents[name]):
            withheld = {column for each in ([old] if old else before) for column in each.withheld}
            standing |= {"split", "fold"} - withheld
        return standing
