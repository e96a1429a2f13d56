"""Finding tags that look like typos or plurals of other tags. They are only suggested, never merged."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

_ENDINGS = {"s": [""], "es": [""], "ies": ["y"], "ves": ["f", "fe"], "men": ["man"]}
_ENDINGS |= {"children": ["child"], "people": ["person"], "feet": ["foot"], "teeth": ["tooth"]}
_SHORTEST = 5  # shorter words differ by one letter all the time: cat, car, cap
_LONGEST = 40


class Suggestion(NamedTuple):
    tag: str
    meant: str
    kind: str


def suggestions(counts: Mapping[str, int]) -> list[Suggestion]:
    """Return at most one suggestion for each tag, starting with those that affect the most videos."""
    commonest_first = sorted(counts, key=lambda tag: (-counts[tag], -len(tag), tag))
    found = []
    by_letters: dict[str, str] = {}
    by_slip: dict[str, str] = {}
    for tag in commonest_first:
        if singular := next((each for each in _singulars(tag) if each in counts), None):
            found.append(Suggestion(tag, singular, "plural"))
        elif (spaced := by_letters.setdefault(re.sub(r"[\s_'.-]", "", tag), tag)) != tag:
            found.append(Suggestion(tag, spaced, "spacing"))
        elif len(tag) <= _LONGEST and not re.search(r"\d", tag):
            slips = _slips(tag)
            # If both tags are common they are probably different words, such as horse and house.
            near = {by_slip[slip] for slip in slips if slip in by_slip}
            near = {other for other in near if counts[tag] == 1 or counts[other] >= 3 * counts[tag]}
            if meant := [other for other in near if _is_typo(tag, other)]:
                found.append(Suggestion(tag, max(meant, key=lambda each: (counts[each], each)), "typo"))
            else:
                by_slip.update((slip, tag) for slip in slips if slip not in by_slip)
    return found


def _singulars(tag: str) -> Iterator[str]:
    for plural, singulars in _ENDINGS.items():
        if tag.endswith(plural):
            yield from (tag.removesuffix(plural) + ending for ending in singulars)


def _slips(tag: str) -> list[str]:
    """Return the tag, whole and without each letter in turn. Tags one typo apart share one of these."""
    return [tag, *(tag[:at] + tag[at + 1 :] for at in range(len(tag)))]


def _is_typo(tag: str, other: str) -> bool:
    if tag in _singulars(other):
        return False
    if len(tag) != len(other):
        return max(len(tag), len(other)) >= _SHORTEST
    wrong = [at for at, letter in enumerate(tag) if letter != other[at]]
    if len(wrong) == 1:
        return len(tag) >= _SHORTEST
    return len(wrong) == 2 and wrong[1] - wrong[0] == 1 and sorted(tag) == sorted(other)
