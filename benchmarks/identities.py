"""Give identities to 100,000 synthetic people, and then to one night's 1,000 new sources.

The peer joins any two sources whose cosine reaches the recogniser's threshold, and takes that as transitive.
Each source shows one person. Embeddings are drawn so that their cosines follow those of dlib's ResNet.
"""

import argparse
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks import labelled
from benchmarks.runs import hardware
from faceshard.pipeline.annotate.people.match import Newcomer, Vectors, match_people

Numbers = NDArray[np.int64]
Matcher = Callable[[Vectors, Numbers], Numbers]

THRESHOLD = 0.94
_AXES = np.arange(1, 128)
_SPECTRUM = np.exp(-_AXES / 40) / np.sqrt(_AXES)  # how the variance falls off, beside the mean direction
SHAPE = np.sqrt(_SPECTRUM / _SPECTRUM.sum()).astype(np.float32)
_RETURNING = 0.2  # the first build has this many further sources for each person
_PEER_BLOCK = 256


class Condition(NamedTuple):
    """How embeddings vary around their mean direction, which has length 1."""

    between: float  # the variance of people's centres
    within: float  # the variance of one person's sources
    unevenness: float  # the sigma of a log-normal factor on each source's distance from its centre


CONDITIONS = {
    "studio": Condition(0.14, 0.024, 0.38),  # fitted to the ORL photos
    "wild": Condition(0.14, 0.06, 0.12),  # fitted to LFPW's photos from the web
    "alike": Condition(0.08, 0.024, 0.38),  # people whom the recogniser tells apart badly
}


def draw(people: Numbers, condition: str, random: np.random.Generator) -> Vectors:
    """Return a unit embedding for each source, given the person whom it shows."""
    between, within, unevenness = CONDITIONS[condition]
    centres = random.standard_normal((people.max() + 1, len(SHAPE)), np.float32)
    vectors = random.standard_normal((len(people), len(SHAPE) + 1), np.float32)
    vectors *= within**0.5 * random.lognormal(0, unevenness, (len(people), 1))
    vectors[:, 1:] += between**0.5 * centres[people]
    vectors[:, 1:] *= SHAPE
    vectors[:, 0] = 1
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def cast(people: int, night: int, random: np.random.Generator) -> tuple[Numbers, Numbers]:
    """Return whom each source of the first build shows, and each of the night, of which half are new."""
    fame = 1 / np.arange(1, people + 1)  # a few people return very often, as hosts do
    returning = random.choice(people, int(people * _RETURNING), p=fame / fame.sum())
    later = np.r_[random.choice(people, night // 2, replace=False), people + np.arange(night - night // 2)]
    return random.permutation(np.r_[:people, returning]), random.permutation(later)


def by_centres(embeddings: Vectors, settled: Numbers) -> Numbers:
    """Return every source's identity. The first sources have the `settled` ones."""
    totals = np.zeros((settled.max(initial=-1) + 1, embeddings.shape[1]), np.float32)
    np.add.at(totals, settled, embeddings[: len(settled)])
    newcomers = [Newcomer(each) for each in embeddings[len(settled) :]]
    return np.r_[settled, match_people(totals, newcomers, THRESHOLD)]


def transitively(embeddings: Vectors, settled: Numbers) -> Numbers:
    """Return for each source the first one that a chain of matches leads to."""
    groups = np.r_[settled, len(settled) : len(embeddings)]
    for start in range(len(settled), len(embeddings), _PEER_BLOCK):
        end = start + _PEER_BLOCK
        for source, alike in enumerate(embeddings[start:end] @ embeddings[:end].T >= THRESHOLD, start):
            roots = groups[np.flatnonzero(alike[: source + 1])]
            while ((above := groups[roots]) != roots).any():
                roots = above
            groups[roots] = roots.min()
        while ((above := groups[groups]) != groups).any():
            groups = above
    return groups


def errors(people: Numbers, identities: Numbers) -> tuple[int, int, int]:
    """Return the false merges, the missed merges and the most people who share an identity.

    An identity with three people counts two false merges, and a person with three identities two missed ones.
    """
    pairs = np.unique(np.c_[people, identities], axis=0)
    sizes = np.unique(pairs[:, 1], return_counts=True)[1]
    return len(pairs) - len(sizes), len(pairs) - len(np.unique(people)), int(sizes.max())


def _timed(matcher: Matcher, embeddings: Vectors, settled: Numbers) -> tuple[Numbers, float, int]:
    began = time.process_time()
    identities = matcher(embeddings, settled)
    return identities, time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def contest(matcher: Matcher, people: Numbers, embeddings: Vectors, first: int) -> list[list[object]]:
    """Return a row for the build of the `first` sources, and one for what the night adds to its errors."""
    rows, settled, before = [], np.zeros(0, np.int64), (0, 0)
    for name, end in (("First build", first), ("Night", len(people))):
        with ProcessPoolExecutor(1, get_context("forkserver")) as fresh:  # so that the peak is this step's
            identities, seconds, memory = fresh.submit(_timed, matcher, embeddings[:end], settled).result()
        false, missed, chain = errors(people[:end], identities)
        returning = end - len(settled) - len(np.setdiff1d(people[:end], people[: len(settled)]))
        counts = f"{false - before[0]:,}", f"{missed - before[1]:,} of {returning:,}", f"{chain:,}"
        rows.append([name, f"{end - len(settled):,}", f"{seconds:.1f}", f"{memory / 1e6:,.0f}", *counts])
        settled, before = identities, (false, missed)
    return rows


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=100_000)
    parser.add_argument("--night", type=int, default=1000, help="how many sources the night adds")
    parser.add_argument("--conditions", nargs="+", choices=CONDITIONS, default=list(CONDITIONS))
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args(arguments)
    if not 0 < given.night <= 2 * given.people:
        parser.error("--night must be from 1 to twice --people, since half of it shows known people")
    rows = []
    for condition in given.conditions:
        random = np.random.default_rng(given.seed)
        first, night = cast(given.people, given.night, random)
        people = np.r_[first, night]
        embeddings = draw(people, condition, random)
        for name, matcher in (("faceshard", by_centres), ("Transitive", transitively)):
            rows += [[condition, name, *row] for row in contest(matcher, people, embeddings, len(first))]
    print(hardware())
    head = ["Sources", "Method", "Step", "Added", "Core-seconds", "Peak MB", "False merges", "Missed merges"]
    labelled.print_table([*head, "Largest chain"], *rows)


if __name__ == "__main__":
    main()
