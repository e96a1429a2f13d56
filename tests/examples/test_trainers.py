"""Each trainer, narrowed, on a dataset that the pipeline builds from drawn pictures.

They are scored on held-out rows, where a network that was trained on shuffled labels can only guess.
"""

import csv
import itertools

import numpy as np
import pytest
import torch

from examples import abaw_baseline, facebehaviornet, soa
from faceshard.vocabulary import ABAW_ACTION_UNITS, ABAW_EXPRESSIONS
from tests import media
from tests.challenges.files import MULTI_TASK_HEADER, succeed, write
from tests.faceshard.made import encoded
from tests.helpers import build

UNITS = [f"au{unit}" for unit in ABAW_ACTION_UNITS]


@pytest.fixture(autouse=True)
def _seeded():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    np.random.seed(0)
    yield
    torch.set_num_threads(threads)


def train(example, *words, **options):
    flags = (word for name, value in options.items() for word in (f"--{name}", value))
    return example.main([str(word) for word in (*words, *flags, "--workers", 0, "--device", "cpu")])


def write_table(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


def draw_face(path, random, classes):
    """Its colour decides all of its labels."""
    bits = (number := int(random.integers(classes))) >> np.arange(3) & 1
    colour = (2 * bits - 1) * random.uniform(0.4, 0.9, 3)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encoded(np.uint8(127.5 + 127.5 * colour + random.uniform(-10, 10, (32, 32, 3)))))
    units = {name: bits[place % 3] for place, name in enumerate(UNITS)}
    return {"valence": round(colour[0], 3), "arousal": round(colour[1], 3), "expression": number} | units


def test_the_abaw_baseline_learns_all_three_tasks(tmp_path, out):
    random, unknown = np.random.default_rng(0), [{"valence": -5, "arousal": -5}, {"expression": -1}]
    unknown += [dict.fromkeys(UNITS, -1), {}]
    (tmp_path / "labels").mkdir()
    for split, count in (("training", 192), ("validation", 96)):
        names = [f"{split}/{n + 1:05d}.jpg" for n in range(count)]
        rows = [
            {"image": name} | draw_face(tmp_path / "crops" / name, random, 8) | unknown[n % 4]
            for n, name in enumerate(names)
        ]
        write_table(tmp_path / f"labels/{split}_set_annotations.txt", rows)
    (tmp_path / "crops/validation/00008.jpg").unlink()
    build(tmp_path / "crops", out, "--recipe", "s-aff-wild2", "--labels", tmp_path / "labels")
    weights = {"fc6.weight": torch.zeros(4, 4)}
    for number, (inputs, width) in enumerate(itertools.pairwise([3, 12, 12, *[16] * 5, *[32] * 6])):
        layer = torch.nn.init.kaiming_normal_(torch.empty(width, inputs, 3, 3))
        weights |= {f"conv{number}.weight": layer, f"conv{number}.bias": torch.zeros(width)}
    torch.save(weights, tmp_path / "vgg.pth")

    files = {"weights": tmp_path / "vgg.pth", "predictions": tmp_path / "predictions.csv"}
    build(tmp_path / "crops/validation", tmp_path / "test", "--recipe", "s-aff-wild2")
    test = ("--test", tmp_path / "test", tmp_path / "test.csv")
    scores = train(abaw_baseline, out, *test, size=32, hidden=64, rate=0.01, batch=32, epochs=16, **files)
    assert min(scores.values()) > 0.7, scores  # guessing gives a CCC near 0, and an expression F1 near 0.12
    assert succeed("score", out, files["predictions"], "--json")["metrics"] == {
        "abaw-mtl": pytest.approx(scores)
    }
    template = write(tmp_path / "template.txt", MULTI_TASK_HEADER, [[name, ""] for name in names])
    counts = succeed("submission", *test[1:], "--template", template, "--out", tmp_path / "s.txt", "--json")
    assert (counts["rows"], counts["no_face"]) == (96, 1)
    assert succeed("score", out, tmp_path / "s.txt", "--json")["score"] == pytest.approx(scores["score"])

    model = abaw_baseline.Baseline(weights, 32, 8)
    assert torch.equal(model.features[0].weight, weights["conv0.weight"])
    assert not any(each.requires_grad for each in model.features.parameters())


def test_one_network_learns_from_datasets_that_each_label_something_else(tmp_path, monkeypatch):
    assert facebehaviornet.network(5, 1)(torch.zeros(2, 3, 96, 96)).shape == (2, 5)
    monkeypatch.setattr(facebehaviornet, "SIZE", 32)  # small pictures pay for enough steps to converge
    random = np.random.default_rng(0)
    kept = {
        "va": ["valence", "arousal"],
        "basic": ["expression"],
        "au": ["au1", "au2"],
        "other_au": ["au2", "au6"],
    }
    for name, columns in kept.items():
        rows = []
        for n in range(128):
            labels = draw_face(tmp_path / "in" / name / f"face{n}.jpg", random, 4)
            labels["expression"] = ABAW_EXPRESSIONS[labels["expression"]]
            place = {"source": f"face{n}.jpg", "split": "train" if n < 96 else "val"}
            rows.append(place | {column: labels[column] for column in columns})
        table = write_table(tmp_path / f"{name}.csv", rows)
        build(tmp_path / "in" / name, tmp_path / name, "--set", "faces.ready_made=true", "--labels", table)
    sizes = {"width": 8, "rate": 0.002, "batch": 32, "epochs": 16}
    scores = train(facebehaviornet, *(tmp_path / name for name in kept), **sizes)
    va, basic, au, other_au = scores.values()
    assert [len(each) for each in scores.values()] == [1, 3, 2, 2]
    assert min(va["ccc"], basic["uar"]) > 0.6, scores  # guessing gives 0 and 0.25
    assert min(au["au_accuracy"], other_au["au_accuracy"]) > 0.8, scores


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    """The scene is a tint, the object another, and the action a drift that only shows over time."""
    folder, random, rows = tmp_path_factory.mktemp("soa"), np.random.default_rng(0), []
    for n in range(128):
        scene, thing, action = n >> np.arange(3) & 1
        texture = np.kron(random.uniform(30, 110, (12, 12, 1)), np.ones((4, 4, 3)))
        texture[..., 2 * scene] += 120
        texture[..., 1] += 120 * thing
        # If all clips moved alike, a batch would hold only two flows, and its statistics would be unstable.
        drift = np.array([(2 * action - 1) * random.integers(2, 5), random.integers(-2, 3)])
        frames = [np.uint8(np.roll(texture, drift * step, (0, 1))) for step in range(4)]
        media.write_video(folder / f"in/{n}.mp4", frames)
        tags = {
            "scenes": ["sea", "desert"][scene],
            "objects": ["rock", "tree"][thing],
            "actions": ["rise", "fall"][action],
        }
        rows.append({"source": f"{n}.mp4"} | tags | ({"scenes": ""} if n // 8 % 4 == 3 else {}))
    settings = ["dedup.enabled=false", "clips.width=40", "clips.height=36", "labels.format=tags"]
    settings += ["splits.train=60", "splits.val=40", "splits.test=0", "tags.min_count=1"]
    options = [word for setting in settings for word in ("--set", setting)]
    build(
        folder / "in",
        folder / "out",
        "--recipe",
        "soa",
        "--labels",
        write_table(folder / "tags.csv", rows),
        *options,
    )
    return folder / "out"


@pytest.mark.parametrize("network", ["res2d", "res3d", "i3d"])
def test_each_video_network_learns_looks_from_rgb_and_motion_from_flow(clips, network):
    sizes = {"width": 8, "length": 2, "crop": 16, "batch": 16, "epochs": 16, "rate": 0.005}
    scores = train(soa, clips, "--inputs", "rgb", "flow", network=network, **sizes)
    learnt = [scores["rgb"]["map_scenes"], scores["rgb"]["map_objects"], scores["flow"]["map_actions"]]
    assert min(*learnt, scores["fused"]["score"]) > 0.85, scores  # guessing gives about 0.5
