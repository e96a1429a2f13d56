"""Choosing what each source's split is drawn from, so that no subject, copy or duplicate is in two splits."""

from collections.abc import Callable, Collection, Mapping, Sequence

_SUBJECT = "\0subject "  # sorts before any SHA-256


def identities(
    hashes: Mapping[str, str | None], subjects: Mapping[str, Collection[str]], duplicates: Mapping[str, str]
) -> dict[str, str | None]:
    """Return each source's identity: the first subject that it is tied to, or else the kept copy's SHA-256.

    Sources are tied if they share their content or a subject, directly or through other sources.
    """
    leaders: dict[str, str] = {}
    nodes = {name: hashes.get(duplicates.get(name, name), sha256) for name, sha256 in hashes.items()}
    for name in subjects.keys() & nodes.keys():
        tied = [subject_identity(subject) for subject in subjects[name]]
        nodes[name] = node = nodes[name] or tied[0]
        groups = {_leader(leaders, each) for each in (node, *tied)}
        leaders.update(dict.fromkeys(groups, min(groups)))
    return {name: node and _leader(leaders, node) for name, node in nodes.items()}


def share_draws(
    hashes: Mapping[str, str | None], similar: Mapping[str, Sequence[str]], is_placed: Callable[[str], bool]
) -> dict[str, str | None]:
    """Return the hash that each of the similar videos draws its split from, so that they share one.

    A video that is placed keeps its own. A newcomer that is similar to several of those joins the closest.
    """
    leaders: dict[str, str] = {}
    for name, others in sorted(similar.items()):
        for other in others:
            ours, theirs = _leader(leaders, name), _leader(leaders, other)
            if not is_placed(ours):
                leaders[ours] = theirs
            elif not is_placed(theirs):
                leaders[theirs] = ours
    return {name: hashes[_leader(leaders, name)] for name in list(leaders)}


def _leader(leaders: dict[str, str], node: str) -> str:
    """Follow `leaders` to the node that stands for this one's group, and shorten the way there."""
    while (above := leaders.get(node, node)) != node:
        leaders[node] = node = leaders.get(above, above)
    return node


def is_subject(identity: str) -> bool:
    return identity.startswith(_SUBJECT)


def subject_identity(subject: str) -> str:
    return _SUBJECT + subject.casefold()
