"""Time the search for duplicates among made-up videos, and check it against comparing pairs in full.

The features imitate real ones: a part common to all, 400 kinds of video whose members have cosines of
0.5 to 0.9, and variances that fall as 1/n. One in 20 is a copy, at a cosine of 0.9 to 1. A signature is
random motion, which a copy shares with its original. With --takes, all videos have the same features, as
takes from one camera do. Everything runs on one thread.
"""

import argparse
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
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
from faceshard.schemas.tables import FEATURES, SIGNATURE_SIDE
from faceshard.store.manifest import Part
from faceshard.workers.clips.signature import STEP_SECONDS, Signature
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


def signature(footage: int, seconds: int) -> Signature:
    cells = np.random.default_rng(footage).integers(100, 156, (round(seconds / STEP_SECONDS), 6, 6), np.uint8)
    return Signature(
        STEP_SECONDS, cells.repeat(SIGNATURE_SIDE // 6, 1).repeat(SIGNATURE_SIDE // 6, 2).tobytes()
    )


def made_up(store: Store, count: int, copies: dict[str, str], *, alike: bool) -> Iterator[Part]:
    """Write the videos' features, and note each copy's original in `copies`."""
    likeness = RANDOM.uniform(0.5, 0.9, KINDS).astype(np.float32)
    centres = near(unit(np.ones((KINDS, FEATURES), np.float32)), np.sqrt(0.43 / likeness))
    originals = np.empty((count // PART, FEATURES), np.float32)
    for number in range(count // PART):
        kinds = RANDOM.integers(KINDS, size=PART)
        vectors = near(centres[kinds], np.sqrt(likeness[kinds]))
        originals[number] = vectors[-1]
        chosen = RANDOM.integers(number + 1, size=PART // 20)
        copied = originals[chosen]
        vectors[: len(copied)] = near(copied, RANDOM.uniform(0.9, 1, len(copied)).astype(np.float32))
        names = [str(number * PART + row) for row in range(PART)]
        copies |= {name: str((part + 1) * PART - 1) for name, part in zip(names, chosen, strict=False)}
        vectors = np.tile(centres[0], (PART, 1)) if alike else vectors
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


def exact(
    store: Store, parts: Sequence[Part], found: dict[str, str], copies: dict[str, str], least: float
) -> None:
    """Compare a sample with every kept video in full. A duplicate should match one, and share its footage."""
    names = [str(number) for number in range(len(parts) * PART)]
    sample = set(RANDOM.choice(names, min(SAMPLE, len(names)), replace=False).tolist())
    asked, blocks = zip(*read_features(store, parts, sample), strict=True)
    order, queries = [name for some in asked for name in some], np.concatenate(blocks)
    matched, seconds, kept = set(), 0.0, set(names) - found.keys()
    for others, block in read_features(store, parts, kept):
        began = time.process_time()
        pairs = np.argwhere(queries @ block.T >= least)
        seconds += time.process_time() - began
        matched |= {(order[query], others[row]) for query, row in pairs if order[query] != others[row]}
    matched = {(one, other) for one, other in matched if copies.get(one, one) == copies.get(other, other)}
    due = {name for name, _ in matched}
    wrong = sum((name, found[name]) not in matched for name in sample & found.keys())
    print(f"Of {len(sample):,} videos, exact search matches {len(due)} with a kept one.")
    print(
        f"Recall {len(due & found.keys()) / len(due):.3f}; {wrong} point to a video that they do not match."
    )
    print(f"Exact search: {seconds:.0f} s, so {seconds * len(names) / len(sample) / 2:.0f} s for all pairs.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--videos", type=int, default=100_000, help="needs 16 KB of temporary disk for each")
    parser.add_argument("--seconds", type=int, default=10, help="each video's length, up to 127")
    parser.add_argument("--takes", action="store_true", help="make every video a candidate of every other")
    arguments = parser.parse_args()
    count, more = arguments.videos // PART * PART, 1 if arguments.takes else 4
    threadpool_limits(1)
    recipe, names = DedupRecipe(), [str(number) for number in range(count)]
    copies: dict[str, str] = {}

    def sign(wanted: Iterable[str]) -> Iterator[tuple[str, Signature]]:
        return ((name, signature(int(copies.get(name, name)), arguments.seconds)) for name in wanted)

    print(f"{count:,} videos, on one of {hardware()}")
    with tempfile.TemporaryDirectory() as folder, (store := open_store(folder)).lock():
        parts = list(made_up(store, count + more * PART, copies, alike=arguments.takes))
        with measured("First build"):
            found, similar = find_duplicates(store, parts[:-more], [], References(), recipe, sign)
        before = [Earlier(name, name, found.get(name), similar.get(name)) for name in names]
        with measured(f"A night with {more * PART:,} more"):
            tonight, _ = find_duplicates(store, parts, before, References(), recipe, sign)
        swapped = sum(tonight.get(name) != found.get(name) for name in names)
        print(f"{len(found):,} duplicates, {len(similar):,} similar; the night changed {swapped} verdicts.")
        exact(store, parts[:-more], found, copies, recipe.threshold)


if __name__ == "__main__":
    main()
