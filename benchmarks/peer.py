"""The baseline: the script that a careful user writes today. It runs in an environment of its own.

decord -> uniface's RetinaFace (the same weights) -> insightface's norm_crop -> JPEG -> Parquet, in one
single-threaded process per core. It prints its timings as JSON.
Usage: peer.py square|fitted OUT MODEL FILE...

`square` pads each frame to 640x640, as uniface does. `fitted` pads it only to a multiple of 32.
"""

import json
import math
import os
import resource
import shutil
import sys
import tempfile
import time
import warnings
from multiprocessing import get_context
from pathlib import Path

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", ORT_DISABLE_TELEMETRY="1")
warnings.simplefilter("ignore", FutureWarning)

import cv2  # noqa: E402
import decord  # noqa: E402
import onnxruntime as ort  # noqa: E402
import pyarrow as pa  # noqa: E402
import pyarrow.parquet as pq  # noqa: E402
from insightface.utils.face_align import norm_crop  # noqa: E402
from uniface.common import generate_anchors  # noqa: E402
from uniface.constants import RetinaFaceWeights  # noqa: E402
from uniface.detection import RetinaFace  # noqa: E402


def start(model, shape, ready):
    global detector, fits
    fits = shape == "fitted"
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as cache:
        shutil.copy(model, Path(cache, "retinaface_mnet025.onnx"))
        os.environ["UNIFACE_CACHE_DIR"] = cache
        detector = RetinaFace(model_name=RetinaFaceWeights.MNET_025, providers=["CPUExecutionProvider"])
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    detector.session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    ready.wait()


def frames(path):
    if Path(path).suffix.lower() in {".jpg", ".jpeg", ".png"}:
        yield cv2.imread(path)
        return
    reader = decord.VideoReader(path, num_threads=1)
    for _ in range(len(reader)):
        yield cv2.cvtColor(reader.next().asnumpy(), cv2.COLOR_RGB2BGR)


def fit_to(frame):
    height, width = (math.ceil(640 * side / max(frame.shape[:2]) / 32) * 32 for side in frame.shape[:2])
    if detector.input_size != (width, height):
        detector.input_size, detector._priors = (width, height), generate_anchors((height, width))


def faces(path):
    began, rows, count = time.perf_counter(), [], 0
    try:
        for count, frame in enumerate(frames(path), 1):
            if fits:
                fit_to(frame)
            for face in detector.detect(frame):
                jpeg = cv2.imencode(".jpg", norm_crop(frame, face.landmarks), [cv2.IMWRITE_JPEG_QUALITY, 95])
                rows.append(
                    {
                        "path": path,
                        "frame": count - 1,
                        "size": frame.shape[1::-1],
                        "score": float(face.confidence),
                        "box": face.bbox.tolist(),
                        "landmarks": face.landmarks.ravel().tolist(),
                        "aligned": jpeg[1].tobytes(),
                    }
                )
    except (RuntimeError, decord.DECORDError):
        rows, count = [], 0
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return rows, {"path": path, "frames": count, "seconds": time.perf_counter() - began, "memory": memory}


if __name__ == "__main__":
    shape, out, model, *paths = sys.argv[1:]
    context, cores = get_context("spawn"), len(os.sched_getaffinity(0))
    ready = context.Barrier(cores + 1)
    with context.Pool(cores, start, (model, shape, ready)) as pool:
        ready.wait(120)
        began = time.perf_counter()
        results = list(pool.imap_unordered(faces, paths))
        pq.write_table(pa.Table.from_pylist([row for rows, _ in results for row in rows]), out)
        print(json.dumps({"work": time.perf_counter() - began, "files": [file for _, file in results]}))
