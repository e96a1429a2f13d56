"""Write the datasets that keep a released format under test.

Run it with the released faceshard installed, before any change to the format:

    python tests/formats/make.py tests/formats/N.tar.gz

The archive holds three datasets, their sources and recipes, and every row as that release read it.
Between them they have every table, and two versions each. A fourth, in `talks/`, has Aff-Wild2's labels,
a people file and two erased sources. All pictures are drawn here.
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from contextlib import chdir
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

import faceshard

SMALL = "faces.size: 32\ndetector.search_side: 160\nsplits: {train: 1, test: 1}\n"
CLIPS = "clips: {frames: 4, width: 32, height: 24}\n"
RECIPES = {
    "plain": SMALL,
    "affect": SMALL + CLIPS + "clips.mode: windows\naudio.mode: source\nsplits.folds: 2\n"
    "labels.path: labels.csv\n",
    "tagged": SMALL + CLIPS + "clips.mode: random\naudio.mode: clips\nfaces.enabled: false\n"
    "dedup: {enabled: true, frames: 1}\nlabels: {format: tags, path: tags.csv}\n",
}
LABELS = """source,frame,valence,arousal,expression,au12,subject
first.mkv,0,0.5,0.1,happiness,1,s1
first.mkv,3,-0.25,0.2,sadness,0,s1
later.mkv,,0.75,0,surprise,,s2
photo.jpg,,0,0,neutral,0,s3
absent.mkv,0,1,1,anger,1,s4
"""
TAGS = "source,scenes,objects,actions\nfirst.mkv,studio,face; wall,smiling\nlater.mkv,garden,[],\n"
TALKS = SMALL + "splits.folds: 50\nlabels: {format: aff_wild2, path: labels}\njoin.people: people.csv\n"


def drawn_face(x, wall):
    picture = np.full((128, 160, 3), wall, np.uint8)
    picture[:, :: wall[0] // 8] = 255
    cv2.ellipse(picture, (x, 56), (36, 44), 0, 0, 360, (30, 40, 60), -1)
    cv2.ellipse(picture, (x, 68), (30, 40), 0, 0, 360, (140, 170, 220), -1)
    for side in (-13, 13):
        cv2.ellipse(picture, (x + side, 60), (7, 4), 0, 0, 360, (240, 240, 240), -1)
        cv2.circle(picture, (x + side, 60), 3, (40, 30, 20), -1)
        cv2.line(picture, (x + side - 7, 52), (x + side + 7, 52), (30, 40, 60), 2)
    cv2.ellipse(picture, (x, 75), (5, 3), 0, 0, 180, (90, 110, 160), 2)
    cv2.ellipse(picture, (x, 88), (11, 4), 0, 0, 360, (80, 80, 170), -1)
    return cv2.GaussianBlur(picture, (0, 0), 1)


def write_film(path, pictures, crf=20):
    with av.open(path, "w") as container:
        video = container.add_stream("libx264", 25, {"crf": str(crf)}, width=160, height=128)
        sound = container.add_stream("flac", 16000, layout="mono")
        for picture in pictures:
            container.mux(video.encode(av.VideoFrame.from_ndarray(picture, "bgr24")))
        tone = (8000 * np.sin(np.arange(640 * len(pictures)) * np.pi / 16)).astype(np.int16)
        frame = av.AudioFrame.from_ndarray(tone[None], "s16", "mono")
        frame.sample_rate, frame.time_base, frame.pts = 16000, Fraction(1, 16000), 0
        container.mux([*video.encode(), *sound.encode(frame), *sound.encode()])


def described(dataset, version):
    """Return every row of a version as JSON values. Bytes are replaced by their SHA-256."""
    opened = faceshard.open(dataset, version)
    tables = {name: opened.table(name).to_pylist() for name in opened.tables}
    return json.loads(json.dumps(tables, default=lambda data: hashlib.sha256(data).hexdigest()))


def run(command):
    subprocess.run([Path(sys.executable).with_name("faceshard"), *command.split()], check=True)


def build_all():
    for source in Path("sources").iterdir():
        os.utime(source, (1e9, 1e9))  # whole seconds survive the archive
    for name in RECIPES:
        run(f"build sources --out {name} --recipe {name}.yaml --workers 0")


def write_talks():
    for folder in ("videos", "labels/VA_Estimation_Challenge/Train_Set"):
        Path(folder).mkdir(parents=True)
    films = {
        name: [drawn_face(70 + step, (120, green, 90)) for step in range(4)]
        for name, green in (("alone", 20), ("erased", 80), ("deleted", 140))
    }
    films["pair"] = [np.hstack([drawn_face(40, (120, 100, 90))[:, :80]] * 2)] * 4
    for name, pictures in films.items():
        write_film(f"videos/{name}.mkv", pictures)
        Path(folder, f"{name}.txt").write_text("valence,arousal\n0.1,0\n0.2,0\n-5,-5\n0.4,0\n")
    Path("people.csv").write_text("video,choice\npair,1\n")
    Path("recipe.yaml").write_text(TALKS)
    run("build videos --out dataset --recipe recipe.yaml --workers 0")
    run("forget dataset erased.mkv deleted.mkv")
    Path("videos/deleted.mkv").unlink()
    run("build videos --out dataset --recipe recipe.yaml --workers 0")


def write_datasets():
    Path("sources").mkdir()
    files = {f"{name}.yaml": text for name, text in RECIPES.items()}
    for name, text in (files | {"labels.csv": LABELS, "tags.csv": TAGS, "sources/junk.mp4": "junk"}).items():
        Path(name).write_text(text)
    first = [drawn_face(70 + step, (120, 100, 90)) for step in range(6)]
    write_film("sources/first.mkv", first)
    write_film("sources/reencoded.mkv", first, crf=22)
    cv2.imwrite("sources/photo.jpg", drawn_face(80, (200, 200, 200)))
    build_all()
    write_film("sources/later.mkv", [drawn_face(110 - step, (40, 190, 60)) for step in range(5)])
    build_all()
    rows = {name: [described(name, version) for version in (1, 2)] for name in RECIPES}
    Path("rows.json").write_text(json.dumps(rows))
    Path("talks").mkdir()
    with chdir("talks"):
        write_talks()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        with chdir(folder):
            write_datasets()
            with tarfile.open("archive", "w:gz") as archive:
                for name in sorted(set(os.listdir()) - {"archive"}):
                    archive.add(name)
        shutil.move(Path(folder, "archive"), sys.argv[1])
