"""Which frames make a clip, on timelines of any shape."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from faceshard.schemas.recipe import Recipe
from faceshard.workers.clips.cut import cut_windows
from faceshard.workers.clips.picks import RandomClip, place_clip
from faceshard.workers.decode.picture import Frame, Picture
from faceshard.workers.decode.timeline import Timeline
from faceshard.workers.tasks.meter import Meter

PICTURE = Picture.of(np.zeros((16, 16, 3), np.uint8))
milliseconds = st.lists(st.sampled_from([17, 33, 34, 40, 100, 900]), max_size=40)

STEPS = ("resize", "encode")


def recipe(mode="windows", **clips):
    return Recipe(clips={"mode": mode, "width": 16, "height": 16, **clips}, flow={"enabled": False})


def timeline(times, numbers=None):
    return Timeline(np.array(numbers or range(len(times))), np.array(times), 25)


def frames(line):
    return [Frame(n, t, PICTURE) for n, t in zip(line.numbers.tolist(), line.times.tolist(), strict=True)]


def windows(line, **clips):
    found = []
    list(cut_windows(frames(line), recipe(**clips), STEPS, lambda clip, _: found.append(clip), Meter()))
    return [[frame.number for frame in clip] for clip in found]


def random_clip(line, sha256="", **clips):
    pick = RandomClip(recipe("random", **clips), sha256, STEPS, Meter())
    pick.choose(line)
    for frame in frames(line):
        pick.offer(frame)
    return [frame.number for frame in pick.clip()]


@pytest.mark.parametrize(
    ("count", "starts"),
    [(40, [0]), (300, [0]), (301, [0, 1]), (700, [0, 200, 400]), (750, [0, 200, 400, 450])],
)
def test_abaw_windows(count, starts):
    expected = [list(range(start, min(start + 300, count))) for start in starts]
    assert windows(timeline(np.arange(count) / 30), frames=300, hop=200) == expected


@pytest.mark.parametrize(("fps", "length"), [(30, 30), (30000 / 1001, 30), (24000 / 1001, 24), (25, 25)])
def test_a_steady_rate_gives_one_length_despite_rounded_timestamps(fps, length):
    line = timeline(np.round(np.arange(4 * length) / fps, 3))
    assert windows(line, seconds=1) == np.arange(4 * length).reshape(4, -1).tolist()
    assert {len(random_clip(line, str(n), seconds=1)) for n in range(20)} == {length}


@given(milliseconds, st.floats(0.02, 2), st.floats(0.5, 1))
def test_windows_cover_every_frame_and_keep_their_length(steps, seconds, share):
    times = np.cumsum([0, *steps]) / 1000
    clips = windows(timeline(times), seconds=seconds, hop=seconds * share)
    assert set().union(*clips) == set(range(len(times)))
    assert all(clip == list(range(clip[0], clip[-1] + 1)) for clip in clips)
    assert all(times[clip[-1]] - times[clip[0]] < seconds for clip in clips)
    assert all(a[0] < b[0] and a[-1] < b[-1] for a, b in pairwise(clips))


@given(st.sets(st.integers(0, 40), min_size=1), st.integers(1, 8))
def test_no_clip_crosses_a_missing_number(numbers, length):
    line = timeline([n / 25 for n in sorted(numbers)], sorted(numbers))
    clips, chosen = windows(line, frames=length), random_clip(line, frames=length)
    assert set().union(*clips) == numbers
    assert all(clip == list(range(clip[0], clip[-1] + 1)) for clip in [*clips, chosen])
    assert len(chosen) == max(map(len, clips))


@pytest.mark.parametrize(
    ("fps", "expected"), [(30, list(range(12))), (10, [0, 3, 6, 9]), (20, [0, 1, 3, 4, 6, 7, 9, 10])]
)
def test_a_set_rate_drops_frames(fps, expected):
    assert windows(timeline(np.round(np.arange(12) / 30, 3)), fps=fps) == [expected]


@given(milliseconds, st.sampled_from([5, 25, 60]), st.text(max_size=2))
def test_at_a_set_rate_each_tick_shows_what_a_player_would(steps, fps, sha256):
    line = timeline(np.cumsum([0, *steps]) / 1000)
    clip = random_clip(line, sha256, seconds=0.4, fps=fps)
    ticks = line.times[clip[0]] + np.arange(len(clip)) / fps
    assert (line.times[clip] <= ticks + 0.002).all()
    assert (ticks < line.ends[clip]).all()
    assert len(clip) == 0.4 * fps or (line.ends[-1] < 0.4 and clip[0] == 0)


def test_the_start_is_uniform_in_time_and_not_in_frames():
    line = timeline([*np.arange(0, 5, 0.01), *np.arange(5, 11, 0.1)])
    starts = [place_clip(line, recipe(seconds=1).clips, n / 1010)[0][0] for n in range(1010)]
    seconds = Counter(int(line.times[start] + 1e-6) for start in starts)
    assert [seconds[n] for n in range(11)] == pytest.approx([100] * 10 + [10], abs=1)


def test_the_start_is_the_same_for_ever_and_follows_seed_and_source():
    line = timeline(np.arange(1000) / 25)
    starts = [
        random_clip(line, sha256, frames=1, seed=seed) for sha256, seed in (("a", 0), ("b", 0), ("a", 1))
    ]
    assert starts == [[617], [875], [255]]


@pytest.mark.parametrize(
    ("clips", "cause"),
    [
        ({"hop": 200}, r"longer than clips.seconds \(10\)"),
        ({"frames": 30, "hop": 31}, r"longer than clips.frames \(30\)"),
        ({"frames": 30, "hop": 1.5}, "whole number"),
        ({"frames": 30, "seconds": 2}, "both give"),
        ({"mode": "random", "hop": 5}, "clips.mode=windows"),
    ],
)
def test_lengths_that_make_no_sense(clips, cause):
    with pytest.raises(ValueError, match=cause):
        recipe(**clips)
