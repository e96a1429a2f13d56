"""Check the converter and the SCRFD decoder against independent implementations, on real files.

FILES holds mnet.25's checkpoint and its export `mnet.25_resize.onnx`, `ssh-vgg16-symbol.json` and
`scrfd_500m_kps.onnx`. The variants that the other benchmarks use are left in OUT. A mismatch exits with 1.
"""

import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from benchmarks import references
from faceshard.pipeline.models.convert.checkpoint import convert
from faceshard.schemas.sections.detector import DetectorRecipe
from faceshard.workers.decode.photo import Photo
from faceshard.workers.detect.faces import POINTS, SCORE
from faceshard.workers.detect.load import load_detector
from faceshard.workers.detect.model import DetectorModel
from faceshard.workers.inference.runtime import CPU
from faceshard.workers.track.find import find_faces
from tests import assets


def worst(ours, theirs) -> float:
    assert [each.shape for each in ours] == [each.shape for each in theirs]
    return max(float(np.abs(a - b).max()) for a, b in zip(ours, theirs, strict=True))


def real_weights(converted: bytes, export: Path, photos: list[Path]) -> bool:
    ours, theirs = references.session(converted), references.session(export.read_bytes())
    differences = []
    for photo in photos:
        rgb = cv2.resize(cv2.imread(str(photo), cv2.IMREAD_COLOR_RGB), (640, 640))
        feed = {"data": np.float32(rgb.transpose(2, 0, 1)[None])}
        differences.append(worst(ours.run(None, feed), theirs.run(None, feed)))
    print(f"mnet.25 against its known export, {len(photos)} photos: at most {max(differences):.1e} apart")
    return max(differences) < 1e-3


def random_weights(symbol: Path) -> bool:
    # Sides that 32 does not divide make pooling round and the crop cut.
    pictures = np.random.default_rng(1).standard_normal((2, 3, 139, 203), np.float32)
    expected, weights = references.ssh_in_torch(pictures)
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copyfile(symbol, Path(scratch, "ssh-symbol.json"))
        Path(scratch, "ssh-0000.params").write_bytes(references.params_bytes(weights))
        _, converted = convert(Path(scratch))
    difference = worst(references.session(converted).run(None, {"data": pictures}), expected)
    count, largest = sum(each.size for each in weights.values()), max(np.abs(each).max() for each in expected)
    print(f"SSH's graph against torch, {count:,} random weights, outputs up to {largest:.0f}: ", end="")
    print(f"at most {difference:.1e} apart")
    detector = load_detector(DetectorModel(symbol.name, converted, "ssh"), CPU)
    began = time.process_time()
    detector.check(np.zeros((384, 640, 3), np.uint8))
    print(f"  It takes {time.process_time() - began:.1f} s for a 640x360 frame")
    return difference < 1e-3


def insightface(file: Path, photos: list[Path]) -> bool:
    theirs = references.insightface_detector(assets.ORACLE.parent / "model_zoo", file)
    ours = load_detector(DetectorModel(file.name, file.read_bytes(), "scrfd"), CPU)
    differences, rescued, unequal = [], 0, 0
    for photo in photos:
        boxes, points = theirs.detect(cv2.imread(str(photo)))
        expected = np.c_[boxes[:, :4], points.reshape(-1, 10), boxes[:, 4]][np.argsort(boxes[:, 0])]
        with photo.open("rb") as opened:
            (seen,) = find_faces(Photo(opened).frames(), ours, DetectorRecipe(family="scrfd"))
        if len(seen.faces) == len(expected):
            differences += list(np.abs(seen.faces[:, : SCORE + 1] - expected))
        elif ours.input_size and not len(expected):
            rescued += 1
        else:
            unequal += 1
    pixels, score = np.max(np.array(differences)[:, POINTS]), np.max(np.array(differences)[:, SCORE])
    print(
        f"{file.name} against insightface, {len(photos)} photos: {len(differences)} faces "
        f"at most {pixels:.1e} px and {score:.1e} in score apart; "
        f"{unequal} photos with other faces; {rescued} close-ups that it misses"
    )
    return pixels < 0.01 and score < 1e-4 and not unequal


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("files", type=Path)
    arguments.add_argument("photos", type=Path, help="a folder with JPEG photos of faces")
    arguments.add_argument("out", type=Path)
    given = arguments.parse_args()
    files, out, photos = given.files, given.out, sorted(given.photos.rglob("*.jpg"))
    assets.fetch()

    out.mkdir(parents=True, exist_ok=True)
    _, converted = convert(files / "mnet.25")
    scrfd = files / "scrfd_500m_kps.onnx"
    (out / "mnet.25.onnx").write_bytes(converted)
    (out / "mnet.25_plain.onnx").write_bytes(references.without_landmarks(converted))
    (out / "scrfd_500m_free.onnx").write_bytes(references.as_in_packs(scrfd.read_bytes()))
    results = [
        real_weights(converted, files / "mnet.25_resize.onnx", photos[::10]),
        random_weights(files / "ssh-vgg16-symbol.json"),
        insightface(scrfd, photos),
        insightface(out / "scrfd_500m_free.onnx", photos),
    ]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
