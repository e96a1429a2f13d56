"""Small stand-ins for the challenges' downloads, each built once. All their labels are invented."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from tests import media
from tests.challenges.files import MULTI_TASK_HEADER, UNITS, write
from tests.helpers import build


def _row(rng, key):
    affect = rng.uniform(-1, 1, 2).round(3).tolist() if rng.random() > 0.2 else [-5, -5]
    units = rng.integers(0, 2, 12).tolist() if rng.random() > 0.2 else [-1] * 12
    return [key, *affect, int(rng.integers(-1, 8)), *units]


@pytest.fixture(scope="session")
def static(tmp_path_factory):
    """s-Aff-Wild2. Two validation rows have no picture, one is there twice, and 77 is for the test."""
    root, rng = tmp_path_factory.mktemp("static"), np.random.default_rng(0)
    frames = {"341": range(1, 21), "v_left": range(2, 60, 3), "v_right": range(2, 20), "77": (1, 2, 8, 9)}
    for video, numbers in frames.items():
        (root / "cropped_aligned" / video).mkdir(parents=True)
        for number in numbers:
            if (video, number) not in (("v_left", 5), ("v_right", 19)):
                picture = rng.integers(0, 256, (16, 16, 3), np.uint8)
                cv2.imwrite(str(root / f"cropped_aligned/{video}/{number:05d}.jpg"), picture)
    train, val = (
        [_row(rng, f"{video}/{number:05d}.jpg") for video in videos for number in frames[video]]
        for videos in (["341"], ["v_left", "v_right"])
    )
    val[1][1:], val[-1][1:] = [0.5, 0.25, 4, *[1] * 12], [-0.5, 0.75, 2, *[0] * 12]
    write(root / "training_set_annotations.txt", MULTI_TASK_HEADER, train)
    write(root / "validation_set_annotations.txt", MULTI_TASK_HEADER, [*val, val[0]])
    build(root / "cropped_aligned", root / "dataset", "--recipe", "s-aff-wild2", "--labels", root)
    return SimpleNamespace(root=root, dataset=root / "dataset", train=train, val=val)


def _pair(frames):
    return [media.scene((320, 128), (70 + n, 64, 70), (240, 64, 80)) for n in range(frames)]


@pytest.fixture(scope="session")
def wild(tmp_path_factory):
    """Aff-Wild2. `solo` has no face in pictures 4 and 5, a label too many, and a split for each task.

    `pair` has two labelled people. `07`, `duo` and `empty` have no labels.
    """
    root = tmp_path_factory.mktemp("wild")
    solo = [media.scene((160, 128), *[(70 + n, 64, 70)] * (n not in (3, 4))) for n in range(10)]
    media.write_video(root / "videos/batch1/solo.mp4", solo)
    media.write_video(root / "videos/batch2/pair.mp4", _pair(4))
    media.write_video(root / "videos/07.mp4", solo[:8])
    media.write_video(root / "videos/duo.mp4", _pair(3))
    media.write_video(root / "videos/empty.mp4", [media.scene((160, 128))] * 3)
    affect = "VA_Estimation_Challenge", "valence,arousal"
    expression = (
        "EXPR_Classification_Challenge",
        "Neutral,Anger,Disgust,Fear,Happiness,Sadness,Surprise,Other",
    )
    units = "AU_Detection_Challenge", ",".join(UNITS).upper()
    files = [
        (affect, "Train_Set/solo", [[n / 16, -n / 32] if n != 7 else [-5, -5] for n in range(1, 12)]),
        (expression, "Validation_Set/solo", [[n % 8 if n != 2 else -1] for n in range(1, 12)]),
        (affect, "Validation_Set/pair_left", [[-n / 8, n / 16] for n in range(1, 5)]),
        (affect, "Validation_Set/pair_right", [[n / 8, -n / 16] for n in range(1, 5)]),
        (units, "Train_Set/pair_left", [[(n + unit) % 2 for unit in range(12)] for n in range(4)]),
    ]
    for (task, header), name, rows in files:
        write(root / f"annotations/{task}/{name}.txt", header, rows)
    build(root / "videos", root / "dataset", "--recipe", "abaw", "--labels", root / "annotations")
    return SimpleNamespace(root=root, dataset=root / "dataset")


@pytest.fixture(scope="session")
def tagged(tmp_path_factory):
    """Five videos with tags, one of which cannot be read."""
    root = tmp_path_factory.mktemp("tagged")
    for number in range(4):
        media.write_video(root / f"videos/{number}.mp4", [media.numbered(10 * number + n) for n in range(4)])
    (root / "videos/4.mp4").write_bytes(b"not a video")
    rows = [
        ["0.mp4", "beach", "dog;ball", "running"],
        ["1.mp4", "beach", "dog", "sitting down"],
        ["2.mp4", "park", "ball", "running"],
        ["3.mp4", "park", "", "running"],
        ["4.mp4", "beach", "dog", "running"],
    ]
    write(root / "tags.csv", "source,scenes,objects,actions", rows)
    settings = ["dedup.enabled=false", "tags.min_count=1", "clips.width=64", "clips.height=48"]
    settings += ["labels.format=tags", "clips.mode=random", "flow.enabled=true", "faces.enabled=false"]
    options = [word for setting in settings for word in ("--set", setting)]
    build(root / "videos", root / "dataset", "--labels", root / "tags.csv", *options)
    return SimpleNamespace(root=root, dataset=root / "dataset")
