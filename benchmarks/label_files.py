"""Time the reading of invented label files of each large dataset's size, beside a plain loader.

The loader is what training code usually has: Python's `csv` and a list of numbers for each key. It checks
nothing and finds no sources. Each side runs in a process of its own, and times are CPU seconds.
"""

import argparse
import csv
import multiprocessing
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.runs import hardware
from faceshard.pipeline.labels.read import read_labels
from faceshard.pipeline.labels.sources import Matcher
from faceshard.schemas.sections.labels import LabelRecipe
from faceshard.vocabulary import ABAW_ACTION_UNITS, ABAW_EXPRESSIONS
from faceshard.workers.decode.source import Source

RANDOM = np.random.default_rng(0)


def _rows(values: np.ndarray, separator: str = ",") -> list[str]:
    return [separator.join(map(str, row)) for row in values.tolist()]


def make_aff_wild2(folder: Path, videos: int = 600, frames: int = 4667) -> list[str]:
    """Write all three tasks for every video, which is more than the real set has. Return the names."""
    tasks = {
        "VA_Estimation": ("valence,arousal", RANDOM.integers(-1000, 1000, (frames, 2)) / 1000),
        "EXPR_Recognition": (",".join(ABAW_EXPRESSIONS), RANDOM.integers(-1, 8, (frames, 1))),
        "AU_Detection": (",".join(f"AU{n}" for n in ABAW_ACTION_UNITS), RANDOM.integers(0, 2, (frames, 12))),
    }
    names = [f"{number}-30-1280x720" for number in range(videos)]
    for task, (header, values) in tasks.items():
        (split := folder / f"{task}_Challenge/Train_Set").mkdir(parents=True)
        text = "\n".join([header, *_rows(values)])
        for name in names:
            (split / f"{name}.txt").write_text(text)
    return [f"{name}.mp4" for name in names]


def make_affectnet(folder: Path, photos: int = 420_000) -> list[str]:
    points = _rows(RANDOM.integers(1000, 60_000, (1000, 136)) / 100, ";")
    names = [f"{number % 1300}/{number:056x}.jpg" for number in range(photos)]
    with (folder / "training.csv").open("w") as file:
        file.writelines(
            f"{name},40,40,260,260,{points[n % 1000]},1,0.71,0.12\n" for n, name in enumerate(names)
        )
    return names


def make_emotionet(folder: Path, photos: int = 1_000_000) -> list[str]:
    units = _rows(np.hstack([RANDOM.integers(0, 2, (1000, 12)), np.full((1000, 48), 999)]), "\t")
    names = [f"N_{number // 1000:010d}_{number % 1000:05d}.jpg" for number in range(photos)]
    with (folder / "dataFile_1001.txt").open("w") as file:
        site = "http://example.org/images"
        file.writelines(f"{site}/{name}\t{site}/a.jpg\t{units[n % 1000]}\n" for n, name in enumerate(names))
    return names


MAKERS = {"aff_wild2": make_aff_wild2, "affectnet": make_affectnet, "emotionet": make_emotionet}


def ours(name: str, folder: Path, sources: dict[str, Source]) -> int:
    rows = read_labels(folder, LabelRecipe(format=name), Matcher(sources)).rows
    return len(rows) - rows["source"].null_count


def plain(name: str, folder: Path, sources: dict[str, Source]) -> int:
    labels: dict[str, list[float]] = {}
    for path in folder.rglob("*.*"):
        with path.open() as file:
            rows = csv.reader(file, delimiter="\t" if name == "emotionet" else ",")
            if name == "aff_wild2":
                next(rows)
                for number, row in enumerate(rows, 1):
                    labels.setdefault(f"{path.stem}/{number:05d}.jpg", []).extend(map(float, row))
            elif name == "affectnet":
                labels.update(
                    (row[0], [*map(float, (*row[1:5], *row[6:], *row[5].split(";")[60:70]))]) for row in rows
                )
            else:
                labels.update((row[0], [*map(int, row[2:14])]) for row in rows)
    return len(labels)


def _megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1000


def measured(
    read: Callable[[str, Path, dict[str, Source]], int], name: str, folder: Path, names: list[str]
) -> tuple[int, float, float]:
    """Return the count of labels, the seconds taken, and the process's peak memory in megabytes."""
    kind = "video" if name == "aff_wild2" else "photo"
    sources = {each: Source(each, f"/data/{each}", kind, 1, "") for each in names}
    began = time.process_time()
    count = read(name, folder, sources)
    return count, time.process_time() - began, _megabytes("VmHWM")


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--formats", nargs="+", choices=MAKERS, default=list(MAKERS))
    print(hardware())
    for name in arguments.parse_args().formats:
        with tempfile.TemporaryDirectory() as scratch:
            names = MAKERS[name](Path(scratch))
            with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
                own, peer = (
                    pool.apply(measured, (read, name, Path(scratch), names)) for read in (ours, plain)
                )
        if own[0] != peer[0]:
            raise SystemExit(f"{name}: {own[0]:,} labels found a source, of {peer[0]:,}")
        print(
            f"{name}: {own[0]:,} labels in {own[1]:.1f} s and {own[2]:.0f} MB; "
            f"the plain loader takes {peer[1]:.1f} s ({peer[1] / own[1]:.1f} times) and {peer[2]:.0f} MB"
        )


if __name__ == "__main__":
    main()
