"""Times the search for duplicates among made-up features, and checks it against comparing pairs in full.

The features imitate real ones: a part common to all, 400 kinds of video whose members have cosines of
0.5 to 0.9, and variances that fall as 1/n. One in 20 is a copy, at a cosine of 0.9 to 1.
Everything runs on one thread.
"""

import argparse
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import psutil
import pyarrow as pa
from threadpoolctl import threadpool_limits

from benchmarks.runs import hardware
from faceshard.pipeline.annotate.duplicates.groups import Earlier, find_duplicates
from faceshard.pipeline.annotate.duplicates.references import References
from faceshard.pipeline.annotate.duplicates.search import Vectors
from faceshard.pipeline.annotate.duplicates.stored import read_features
from faceshard.schemas.sections.dedup import DedupRecipe
from faceshard.schemas.shape import Shape
from faceshard.schemas.tables import FEATURES
from faceshard.store.manifest import Part
from faceshard.workers.shards.writer import PartWriter
from faceshard.workers.storage.base import Store
from faceshard.workers.storage.locate import open_store

PART, KINDS, SAMPLE = 250, 400, 2000
RANDOM = np.random.default_rng(0)
SPREAD = (np.arange(1, FEATURES + 1) ** -0.5).astype(np.float32)


def directions(count: int) -> Vectors:
    return unit(RANDOM.standard_normal((count, FEATURES), np.float32) * SPREAD)


def unit(vectors: Vectors) -> Vectors:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def near(vectors: Vectors, cosines: Vectors) -> Vectors:
    """Move each vector in a random direction, until it has the given cosine with where it was."""
    aside = directions(len(vectors))
    aside = unit(aside - vectors * np.einsum("ij,ij->i", aside, vectors)[:, None])
    return (cosines[:, None] * vectors + np.sqrt(1 - cosines**2)[:, None] * aside).astype(np.float32)


def made_up(store: Store, count: int) -> Iterator[Part]:
    likeness = RANDOM.uniform(0.5, 0.9, KINDS).astype(np.float32)
    centres = near(unit(np.ones((KINDS, FEATURES), np.float32)), np.sqrt(0.43 / likeness))
    originals = np.empty((count // PART, FEATURES), np.float32)
    for number in range(count // PART):
        kinds = RANDOM.integers(KINDS, size=PART)
        vectors = near(centres[kinds], np.sqrt(likeness[kinds]))
        originals[number] = vectors[-1]
        copied = originals[RANDOM.integers(number + 1, size=PART // 20)]
        vectors[: len(copied)] = near(copied, RANDOM.uniform(0.9, 1, len(copied)).astype(np.float32))
        names = [str(number * PART + row) for row in range(PART)]
        features = pa.FixedSizeListArray.from_arrays(vectors.ravel(), FEATURES)
        writer = PartWriter(store, 1, {}, Shape().schemas)
        writer.add_batch(
            "embeddings", pa.record_batch({"source": names, "sha256": names, "features": features})
        )
        writer.add_batch("sources", pa.record_batch({"source": names, "frames": [1] * PART}))
        yield writer.finish()


@contextmanager
def measured(what: str) -> Iterator[None]:
    """Print the CPU time and the peak memory, without the mapped scratch file that the system may drop."""
    done, peak, began = threading.Event(), [0], time.process_time()

    def watch() -> None:
        while not done.wait(0.1):
            memory = psutil.Process().memory_info()
            peak.append(memory.rss - memory.shared)

    threading.Thread(target=watch, daemon=True).start()
    yield
    done.set()
    print(f"{what}: {time.process_time() - began:.0f} s of CPU, {max(peak) / 1e9:.2f} GB", flush=True)


def exact(store: Store, parts: Sequence[Part], names: list[str], found: dict[str, str], least: float) -> None:
    """Compare a sample with every kept video in full. A video should be a duplicate only if one matches."""
    sample = set(RANDOM.choice(names, SAMPLE, replace=False).tolist())
    asked, blocks = zip(*read_features(store, parts, sample), strict=True)
    order, queries = [name for some in asked for name in some], np.concatenate(blocks)
    matched, seconds, kept = set(), 0.0, set(names) - found.keys()
    for others, block in read_features(store, parts, kept):
        began = time.process_time()
        pairs = np.argwhere(queries @ block.T >= least)
        seconds += time.process_time() - began
        matched |= {(order[query], others[row]) for query, row in pairs if order[query] != others[row]}
    due = {name for name, _ in matched}
    wrong = sum((name, found[name]) not in matched for name in sample & found.keys())
    print(f"Of {SAMPLE:,} videos, exact search matches {len(due)} with a kept one.")
    print(
        f"Recall {len(due & found.keys()) / len(due):.3f}; {wrong} point to a video that they do not match."
    )
    print(f"Exact search: {seconds:.0f} s, so {seconds * len(names) / SAMPLE / 2:.0f} s for each pair once.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--videos", type=int, default=562_000, help="needs 16 KB of temporary disk for each")
    count = parser.parse_args().videos // PART * PART
    threadpool_limits(1)
    recipe, names = DedupRecipe(), [str(number) for number in range(count)]
    print(f"{count:,} videos, on one of {hardware()}")
    with tempfile.TemporaryDirectory() as folder, (store := open_store(folder)).lock():
        parts = list(made_up(store, count + 4 * PART))
        with measured("First build"):
            found = find_duplicates(store, parts[:-4], [], References(), recipe)
        before = [Earlier(name, name, found.get(name)) for name in names]
        with measured(f"A night with {4 * PART:,} more"):
            tonight = find_duplicates(store, parts, before, References(), recipe)
        swapped = sum(tonight.get(name) != found.get(name) for name in names)
        print(f"{len(found):,} duplicates; the night changed {swapped} verdicts.")
        exact(store, parts[:-4], names, found, recipe.threshold)


if __name__ == "__main__":
    main()
