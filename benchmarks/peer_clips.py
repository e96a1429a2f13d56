"""The baseline for clips: the script that a careful user writes today, in the peer's environment.

decord -> resize -> OpenCV's Farneback -> JPEG -> Parquet, on the first ten seconds, in one single-threaded
process per core. It prints its timings as JSON. Usage: peer_clips.py OUT FILE...
"""

import json
import os
import sys
import time
from multiprocessing import get_context
from multiprocessing.synchronize import Barrier
from typing import Any

import cv2
import decord
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def start(ready: Barrier) -> None:
    cv2.setNumThreads(1)
    ready.wait()


def jpeg(pixels: Any) -> bytes:
    return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 95])[1].tobytes()


def clip(path: str) -> tuple[dict[str, Any], float]:
    began = time.perf_counter()
    reader = decord.VideoReader(path, num_threads=1, width=171, height=128)
    rgb, flow, greys = [], [], []
    for _ in range(min(len(reader), round(10 * reader.get_avg_fps()))):
        frame = cv2.cvtColor(reader.next().asnumpy(), cv2.COLOR_RGB2BGR)
        rgb.append(jpeg(frame))
        greys.append(cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY))
        if len(greys) > 1:
            field = cv2.calcOpticalFlowFarneback(greys[-2], greys[-1], None, 0.5, 3, 15, 3, 5, 1.2, 0)  # type: ignore[call-overload]
            levels = np.clip(field * (255 / 40) + 127.5, 0, 255).astype(np.uint8)
            flow += [jpeg(levels[..., 0]), jpeg(levels[..., 1])]
    return {"path": path, "rgb": rgb, "flow": flow}, time.perf_counter() - began


if __name__ == "__main__":
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    out, *paths = sys.argv[1:]
    context, cores = get_context("spawn"), len(os.sched_getaffinity(0))
    ready = context.Barrier(cores + 1)
    with context.Pool(cores, start, (ready,)) as pool:
        ready.wait(120)
        began = time.perf_counter()
        rows, seconds = zip(*pool.imap_unordered(clip, paths), strict=True)
        pq.write_table(pa.Table.from_pylist(list(rows)), out)
        frames = sum(len(row["rgb"]) for row in rows)
        print(json.dumps({"work": time.perf_counter() - began, "busy": sum(seconds), "frames": frames}))
