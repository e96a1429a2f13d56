"""Time the reading and cleaning of made-up tags, beside only parsing the same file with Python's `csv`."""

import argparse
import csv
import resource
import string
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.runs import hardware
from faceshard.pipeline.labels.sources import Matcher
from faceshard.pipeline.labels.tags.read import read_tags
from faceshard.schemas.sections.tags import TagRecipe
from faceshard.vocabulary import TAG_TASKS
from faceshard.workers.decode.source import Source

WORDS = 50_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--videos", type=int, default=562_000)
    count, random = parser.parse_args().videos, np.random.default_rng(0)
    words = ["".join(letters) for letters in random.choice([*string.ascii_lowercase], (WORDS, 8))]
    drawn = (WORDS ** random.random((count, len(TAG_TASKS), 2))).astype(int)  # by Zipf's law
    names = [f"{number:011d}.mp4" for number in range(count)]
    sources = {name: Source(name, f"/videos/{name}", "video", 1, "") for name in names}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tags.csv")
        with path.open("w") as file:
            print("source", *TAG_TASKS, sep=",", file=file)
            for name, tasks in zip(names, drawn, strict=True):
                print(name, *(f"{words[a]}; {words[b]}" for a, b in tasks.tolist()), sep=",", file=file)
        began = time.process_time()
        with path.open() as file:
            rows = csv.DictReader(file)
            parsed = len({row["source"]: [row[task].split("; ") for task in TAG_TASKS] for row in rows})
        peer, began = time.process_time() - began, time.process_time()
        tags = read_tags(path, TagRecipe(min_raw_count=1501, min_count=200), Matcher(sources))
        assert len(tags.by_source) == parsed
    seconds, peak = time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"{count:,} videos with 6 of {WORDS:,} tags, on one of {hardware()}")
    print(f"{seconds:.0f} s of CPU, {seconds / peer:.1f} times that of parsing alone; {peak / 1e9:.1f} GB")


if __name__ == "__main__":
    main()
