"""Choosing what each source's split is drawn from, so that no subject, copy or duplicate is in two splits."""

from collections.abc import Collection, Mapping

_SUBJECT = "\0subject "  # sorts before any SHA-256


def identities(
    hashes: Mapping[str, str | None], subjects: Mapping[str, Collection[str]], duplicates: Mapping[str, str]
) -> dict[str, str | None]:
    """Return each source's identity: the first subject that it is tied to, or else the kept copy's SHA-256.

    Sources are tied if they share their content or a subject, directly or through other sources.
    """
    leaders: dict[str, str] = {}

    def leader(node: str) -> str:
        while (above := leaders.get(node, node)) != node:
            leaders[node] = node = leaders.get(above, above)
        return node

    nodes = {name: hashes.get(duplicates.get(name, name), sha256) for name, sha256 in hashes.items()}
    for name in subjects.keys() & nodes.keys():
        tied = [subject_identity(subject) for subject in subjects[name]]
        nodes[name] = node = nodes[name] or tied[0]
        groups = {leader(each) for each in (node, *tied)}
        leaders.update(dict.fromkeys(groups, min(groups)))
    return {name: node and leader(node) for name, node in nodes.items()}


def is_subject(identity: str) -> bool:
    return identity.startswith(_SUBJECT)


def subject_identity(subject: str) -> str:
    return _SUBJECT + subject.casefold()
