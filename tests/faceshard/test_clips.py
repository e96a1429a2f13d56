import numpy as np
import pyarrow.compute as pc
import pytest

from benchmarks.written import write_dataset
from faceshard import Batches, Clips, UsageError
from faceshard.schemas.shape import Shape
from faceshard.training import clips as module
from faceshard.training.pictures import Decoder
from tests import media
from tests.faceshard.made import clip, field, labelled, picture, pixels
from tests.helpers import build

BOTH = ("rgb", "flow")


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    rows = [
        clip("long", 23, split="train", scenes=["park"], actions=["run", "eat"]),
        clip("short", 3, split="train", scenes=[], actions=["run"]),
        clip("still", 1, split="test"),
    ]
    names = {"scenes": {"park": 1}, "actions": {"run": 2, "eat": 1}}
    return write_dataset(
        tmp_path_factory.mktemp("clips"), Shape(False, True, tags=True), [{"clips": rows}], names
    )


def test_random_windows_reach_every_time_and_place_and_keep_rgb_and_flow_together(dataset):
    batch = Clips(dataset, "train", inputs=BOTH, length=4, crop=16, flip=True).batch([0] * 300)
    assert (batch["rgb"].shape, batch["flow"].shape) == ((300, 3, 4, 16, 16), (300, 2, 4, 16, 16))
    seen = set()
    for rgb, flow, frames in zip(batch["rgb"], batch["flow"], batch["frame"], strict=True):
        start, flipped = frames[0] - 100, flow[0, 0, 0, 0] < 0
        if flipped:
            rgb, flow = rgb[..., ::-1], flow[..., ::-1] * np.array([-1, 1])[:, None, None, None]
        left, top = round((flow[0, 0, 0, 0] - 1 - start) * 4), round(flow[1, 0, 0, 0] * 4)
        area = slice(top, top + 16), slice(left, left + 16)
        for step in range(4):
            assert frames[step] == 100 + start + step
            assert np.abs(rgb[:, step] - pixels(picture(start + step, 24, 20))[:, *area]).max() < 1e-6
            assert np.abs(flow[:, step] - field(start + step)[area].transpose(2, 0, 1)).max() < 0.04
        seen.add((start, top, left, flipped))
    assert [len(set(values)) for values in zip(*seen, strict=True)] == [19, 5, 9, 2]


def test_test_windows_are_even_and_central_and_only_they_are_decoded(dataset, monkeypatch):
    decoded, real, real_flow = [], Decoder.decode, module.decode_flow
    monkeypatch.setattr(Decoder, "decode", lambda self, data: decoded.append("rgb") or real(self, data))
    monkeypatch.setattr(module, "decode_flow", lambda data: decoded.append("flow") or real_flow(data))
    sample = Clips(dataset, length=5, crop=16, windows=10)[0]
    assert (sample["frame"][:, 0] - 100).tolist() == list(range(0, 20, 2))
    assert np.abs(sample["rgb"][9, :, 4] - pixels(picture(22, 24, 20))[:, 2:18, 4:20]).max() < 1e-6
    assert decoded == ["rgb"] * 23
    decoded.clear()
    Clips(dataset, inputs=BOTH, length=5, crop=16)[0]
    assert decoded == ["rgb"] * 5 + ["flow"] * 5


def test_a_short_clip_is_padded_with_a_still_and_marked(dataset):
    batch = Clips(dataset, inputs=BOTH, length=4, crop=None).batch([1, 2])
    assert batch["valid"].astype(int).tolist() == [[1, 1, 1, 0], [1, 0, 0, 0]]
    assert batch["flow_valid"].astype(int).tolist() == [[1, 1, 0, 0], [0, 0, 0, 0]]
    assert np.array_equal(batch["rgb"][0, :, 3], batch["rgb"][0, :, 2])
    assert np.array_equal(batch["flow"].any(axis=(1, 3, 4)), batch["flow_valid"])
    assert Clips(dataset, inputs="flow", length=4, crop=None).batch([1, 2])["flow"].shape == (2, 2, 4, 20, 24)


def test_tags_have_a_mask_for_each_task(dataset):
    clips = Clips(dataset, length=1, crop=4)
    batch = clips.batch([0, 1, 2])
    assert (clips.tags, batch["source"]) == (
        {"scenes": ("park",), "actions": ("eat", "run")},
        ["long", "short", "still"],
    )
    assert (batch["actions"].tolist(), batch["scenes"].tolist()) == (
        [[1, 1], [0, 1], [0, 0]],
        [[1], [0], [0]],
    )
    assert batch["scenes_mask"].tolist() == [True, True, False]
    chosen = Clips(dataset, crop=4, tags={"actions": [*"abcdefgh", "run"]}, where=pc.field("length") == 3)
    assert (len(chosen), chosen[0]["actions"].tolist()) == (1, [0] * 8 + [1])
    (balanced,) = Batches(clips, 3, balance="actions")
    assert balanced["actions"][:, 0].sum() >= 1


def test_each_frame_has_its_labels_unless_their_task_is_in_another_split(out):
    labels = {"valence": [0.1, None, 0.3], "expression": ["fear"] * 3, "au2": [1, 0, None]}
    row = clip("a", 3, split="val", split_va="train", split_au="train", **labels)
    dataset = labelled(out, [{"clips": [row]}])
    train, val = (Clips(dataset, split, length=4, crop=4)[0] for split in ("train", "val"))
    assert np.allclose(train["va"][:, 0], [0.1, 0, 0.3, 0])
    assert train["va_mask"][:, 0].tolist() == [True, False, True, False]
    assert train["au_mask"][:, 1].tolist() == [True, True, False, False]
    assert (train["expression"].tolist(), val["expression"].tolist()) == ([-1] * 4, [3, 3, 3, -1])
    assert not val["va_mask"].any()


def test_flow_points_where_the_picture_moves_under_a_flip_too(tmp_path, out):
    media.write_video(tmp_path / "in/a.mp4", [media.numbered(2 * n) for n in range(36)])
    build(tmp_path / "in", out, "--recipe", "soa", "--set", "dedup.enabled=false")
    (batch,) = Batches(Clips([out] * 8, inputs=BOTH, flip=True), 8)
    assert (batch["rgb"].shape, batch["flow"].shape) == ((8, 3, 32, 112, 112), (8, 2, 32, 112, 112))
    directions = []
    for rgb, flow in zip(batch["rgb"][..., 40:70, :], batch["flow"][..., 40:70, :], strict=True):
        right, left = (np.abs(np.roll(rgb[:, :-1], shift, -1) - rgb[:, 1:]).mean() for shift in (1, -1))
        directions.append(1 if right < left else -1)
        assert np.median(flow[0]) == pytest.approx(directions[-1] * 2 * 171 / 256, abs=0.15)
    assert set(directions) == {1, -1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "crop=112 does not fit clips of 24x20"),
        ({"inputs": "both"}, "should be one of 'rgb', 'flow'"),
        ({"flip": True, "windows": 10}, "for random windows"),
        ({"tags": {"scene": []}}, "the tasks are scenes"),
        ({"split": "val"}, "has no clips in the split val"),
    ],
)
def test_wrong_options_are_explained(dataset, options, message):
    with pytest.raises(UsageError, match=message):
        Clips(dataset, **options)[0]


def test_clips_with_tags_and_with_labels_are_read_together(dataset, out):
    row = clip("a", 2, expression=["fear"] * 2, start_frame=2**40 + 1, start_time=86399.001)
    clips = Clips(
        [dataset, labelled(out, [{"clips": [row]}])], length=2, crop=4, columns=["start_frame", "start_time"]
    )
    batch = clips.batch([0, 3])
    assert (batch["expression"].tolist(), batch["scenes_mask"].tolist()) == (
        [[-1, -1], [3, 3]],
        [True, False],
    )
    np.testing.assert_array_equal(batch["start_frame"], [np.nan, 2**40 + 1])
    np.testing.assert_array_equal(batch["start_time"], [np.nan, 86399.001])
