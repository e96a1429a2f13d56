"""Finding the identities that may be one person, although they are too unlike to be merged.

Merging two strangers gives a wrong identity, but putting them in one split costs nothing. So a near miss
shares a side, which keeps most missed merges from leaking. Among many people everyone has a near miss, and
following those would unbalance the splits, so the reach shrinks until it adds nothing.
"""

from collections.abc import Container

import numpy as np

from faceshard.pipeline.annotate.people.casts import Casts, looks_of
from faceshard.pipeline.annotate.people.identify import add_centres
from faceshard.pipeline.annotate.people.looks import Vector, unit
from faceshard.pipeline.plan.state import Listed
from faceshard.workers.storage.base import Store

_REACH, _FEW_PEOPLE, _ROOT = 1.2, 100, 10  # the distance among few people, and how it shrinks beyond
_MOST_PEOPLE, _BLOCK = 10_000, 128


def find_lookalikes(
    store: Store, parts: Listed, casts: Casts, threshold: float, drawn: Container[str]
) -> dict[str, str]:
    """Return whose side each identity that is not yet `drawn` should take, if it nearly matches another."""
    everyone = {each.identity for cast in casts.of.values() for each in cast if each.identity}
    identities = sorted(everyone, key=lambda identity: (identity not in drawn, identity))
    if not 1 < len(identities) <= _MOST_PEOPLE or identities[-1] in drawn:
        return {}
    totals: dict[str, Vector] = {}
    for name, looks in looks_of(store, parts, casts.of):
        add_centres(totals, casts.of[name], looks)
    centres = np.array([unit(totals[identity]) for identity in identities])
    least = 1 - (1 - threshold) * _REACH / max(len(identities) / _FEW_PEOPLE, 1) ** (1 / _ROOT)
    follows: dict[str, str] = {}
    for start in range(max(sum(each in drawn for each in identities), 1), len(identities), _BLOCK):
        for at, cosines in enumerate(centres[start : start + _BLOCK] @ centres[: start + _BLOCK].T, start):
            if cosines[best := cosines[:at].argmax()] >= least:
                follows[identities[at]] = follows.get(identities[best], identities[best])
    return follows
