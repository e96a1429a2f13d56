"""Compare faceshard's use of PyAV with decord: wrong frames on awkward files, then speed and memory.

AWKWARD holds videos whose frames carry their number as a barcode in the top ninth, and an
`expected.json` with each file's `outcome`, `frames`, `safe_frames`, `first_number`, `width` and `height`.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import psutil

from benchmarks.runs import hardware
from faceshard.pipeline.sources.discover import discover
from faceshard.workers.decode.decord import DecordVideo
from faceshard.workers.decode.limits import BadSource
from faceshard.workers.decode.picture import Picture
from faceshard.workers.decode.video import Video

DECODERS = {"pyav": Video, "decord": DecordVideo}
SLOW_FRAMES, SLOW_SECONDS = 100, 0.03  # a reader as slow as a face detector
SCRIPT = f"""
import decord, psutil, sys, time
reader = decord.VideoReader(sys.argv[1], num_threads=1)
peak = 0
for _ in range(min(len(reader), {SLOW_FRAMES})):
    reader.next().asnumpy()
    time.sleep({SLOW_SECONDS})
    peak = max(peak, psutil.Process().memory_info().rss)
print(peak)
"""


def number_on(picture: Picture) -> int | None:
    """Read the barcode, whose sixteen cells are white, black, ten bits of the number, and four more."""
    cells = picture.resized((160, 90))[3:7].reshape(4, 16, 10, 3)[:, :, 3:7].mean((0, 2, 3))
    if cells[0] - cells[1] < 100:
        return None
    return sum(int(cell > cells[:2].mean()) << place for place, cell in enumerate(cells[11:1:-1]))


def fault(decoder: Any, path: Path, truth: dict[str, Any]) -> str | None:
    try:
        with path.open("rb") as file, closing(decoder(file)) as video:
            numbers = [number_on(frame.picture) for frame in video.frames()]
    except BadSource:
        return None if truth["outcome"] == "rejected" else "not read"
    if truth["outcome"] == "rejected":
        return "not refused"
    if video.size != (truth["width"], truth["height"]) or numbers[0] is None:
        return "wrong shape or orientation"
    if numbers != list(range(truth["first_number"], truth["first_number"] + len(numbers))):
        return "wrong frame at an index"
    if truth["outcome"] == "partial" and not video.damage:
        return "loss not reported"
    return "frames missing" if len(numbers) < (truth.get("safe_frames") or truth["frames"]) else None


def frames_a_second(decoder: Any, paths: list[Path]) -> float:
    """Return the rate of whole BGR frames, by the CPU time of this process and its children."""
    began, count = sum(os.times()[:4]), 0
    for path in paths:
        with path.open("rb") as file, closing(decoder(file)) as video:
            count += sum(1 for frame in islice(video.frames(), 300) if frame.picture.converted())
    return count / (sum(os.times()[:4]) - began)


def slow_memory(path: Path) -> tuple[int, int]:
    """Return the peak bytes of decord's process under a slow reader, in a plain script and in faceshard."""
    plain = int(
        subprocess.run([sys.executable, "-c", SCRIPT, path], check=True, stdout=subprocess.PIPE).stdout
    )
    peak = 0
    with path.open("rb") as file, closing(DecordVideo(file)) as video:
        for _ in islice(video.frames(), SLOW_FRAMES):
            time.sleep(SLOW_SECONDS)
            peak = max(peak, *(child.memory_info().rss for child in psutil.Process().children()))
    return plain, peak


def videos_in(folder: Path) -> list[Path]:
    sources = discover([str(folder)], sequences=False).sources.values()
    return [Path(source.location) for source in sources if source.kind == "video"]


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("awkward", type=Path)
    arguments.add_argument("videos", type=Path)
    given = arguments.parse_args()
    cv2.setNumThreads(1)
    print(hardware())
    truths = json.loads((given.awkward / "expected.json").read_text())
    awkward, real = videos_in(given.awkward), videos_in(given.videos)
    for name, decoder in DECODERS.items():
        found = defaultdict(list)
        for path in awkward:
            found[fault(decoder, path, truths[path.name])].append(path.name)
        print(f"{name}: {len(found.pop(None, []))} of {len(awkward)} awkward files right")
        for cause, files in found.items():
            print(f"  {cause}: {', '.join(files)}")
        print(f"  {frames_a_second(decoder, real):.0f} frames/s on {len(real)} real videos", flush=True)
    largest = max(awkward, key=lambda path: path.stat().st_size)
    plain, paused = slow_memory(largest)
    print(
        f"decord on {largest.name}, read slowly: {plain / 1e6:.0f} MB in a script, {paused / 1e6:.0f} MB here"
    )


if __name__ == "__main__":
    main()
