"""Telling copies from takes by their signatures."""

import io
import itertools

import cv2
import numpy as np
import pytest

from faceshard.pipeline.annotate.duplicates import confirm
from faceshard.pipeline.annotate.duplicates.confirm import Signatures
from faceshard.pipeline.annotate.duplicates.judge import Match
from faceshard.pipeline.annotate.duplicates.stored import Shelf
from faceshard.workers.clips.signature import MOST_STEPS
from tests.pipeline.dedup.footage import WALL, signed, take, texture

ORIGINAL = take(1, fps=24)
INTRO = [np.roll(texture(9), 5 * number, axis=1) for number in range(24)]


def holding(*signatures):
    held = Signatures(Shelf(io.BytesIO()))
    for number, signature in enumerate(signatures):
        held.add(number, signature)
    return held


def match(video, earlier, fps=8, earlier_fps=8):
    return holding(signed(earlier, earlier_fps), signed(video, fps)).compare(1, [0])[0].match


def noisy(pictures, seed=0):
    random = np.random.default_rng(seed)
    return [cv2.add(each, random.normal(0, 3, each.shape), dtype=cv2.CV_8U) for each in pictures]


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda each: cv2.resize(each, (64, 64)), id="squeezed"),
        pytest.param(lambda each: np.pad(each, ((0, 0), (30, 30), (0, 0))), id="bars"),
        pytest.param(
            lambda each: cv2.rectangle(each.copy(), (54, 4), (90, 24), (255, 255, 255), -1), id="logo"
        ),
        pytest.param(lambda each: (255 * (each / 255) ** 0.6).astype(np.uint8), id="gamma"),
        pytest.param(lambda each: each[5:-5, 7:-7].copy(), id="cropped"),
        pytest.param(lambda each: each[7:, 9:].copy(), id="cropped at a corner"),
        pytest.param(lambda each: each[:, ::-1].copy(), id="mirrored"),
    ],
)
def test_an_altered_picture_is_a_copy_either_way_round(change):
    copy = noisy(map(change, ORIGINAL))
    assert match(copy, ORIGINAL, 24, 24) == match(ORIGINAL, copy, 24, 24) == Match.COPY


@pytest.mark.parametrize(
    ("pictures", "fps"),
    [(take(1, fps=15), 15), (ORIGINAL[10:], 24), (ORIGINAL, 30)],
    ids=["rate", "trim", "speed"],
)
def test_altered_timing_is_a_copy_either_way_round(pictures, fps):
    assert match(pictures, ORIGINAL, fps, 24) == match(ORIGINAL, pictures, 24, fps) == Match.COPY


@pytest.mark.parametrize("seconds", [1, 4])
def test_no_take_is_a_copy_of_another_and_few_are_in_doubt(seconds):
    held = holding(*(signed(take(seed, seconds)) for seed in range(16)))
    matches = [held.compare(b, [a])[a].match for a, b in itertools.combinations(range(16), 2)]
    assert max(matches) <= Match.UNSURE
    assert matches.count(Match.UNSURE) <= (6 if seconds == 1 else 0)


def test_an_excerpt_is_a_copy_of_the_whole_but_the_whole_is_not_one_of_the_excerpt():
    whole, excerpt = take(1, 40), take(1, 3, start=21.3)
    assert (match(excerpt, whole), match(whole, excerpt)) == (Match.COPY, Match.OVERLAPPING)
    assert max(match(take(seed, 1), whole) for seed in range(2, 12)) <= Match.UNSURE


def test_excerpts_overlap_only_if_they_share_footage():
    assert match(take(1, 8, start=5), take(1, 8)) == Match.OVERLAPPING
    assert match(take(1, 8, start=8), take(1, 8)) == Match.DIFFERENT


def test_a_shared_intro_makes_no_copy():
    assert match(INTRO + take(1, 8), INTRO + take(2, 8)) == Match.DIFFERENT
    assert match(3 * INTRO + take(1, 1.5), 3 * INTRO + take(2, 1.5)) == Match.OVERLAPPING


@pytest.mark.parametrize(
    "light", [np.linspace(0, 4, 32).clip(0, 1), 1 + 0.2 * np.sin(np.arange(32))], ids=["fade", "flicker"]
)
def test_shared_lighting_makes_no_copy(light):
    def lit(pictures):
        return [cv2.convertScaleAbs(each, alpha=gain) for each, gain in zip(pictures, light, strict=True)]

    assert match(lit(take(1, reach=1)), lit(take(2, reach=1))) == Match.DIFFERENT
    assert match(lit(noisy([WALL] * 32, 1)), lit(noisy([WALL] * 32, 2))) == Match.UNSURE


def test_a_shared_screen_behind_the_speaker_makes_no_copy():
    def before_a_screen(seed):
        pictures = [np.roll(texture(9), 3 * number, axis=1) for number in range(32)]
        for picture, speaker in zip(pictures, take(seed), strict=True):
            picture[20:48, 34:62] = speaker[20:48, 34:62]
        return pictures

    assert match(before_a_screen(1), before_a_screen(2)) == Match.OVERLAPPING


def test_still_brief_and_unsigned_videos_are_in_doubt():
    still = noisy([WALL] * 32)
    assert (
        match(still, noisy([WALL] * 32, 1))
        == match(still, take(1))
        == match(take(1, 0.3), take(1))
        == Match.UNSURE
    )
    assert match(take(1), still) == Match.DIFFERENT
    assert holding(signed(take(1))).compare(1, [0])[0].match == Match.UNSURE


def test_a_long_videos_signature_is_bounded_and_still_finds_an_excerpt():
    pictures = take(1, 50)
    whole = signed(pictures, fps=1)
    assert (whole.step_seconds, len(whole.array())) == (0.5, 800)
    assert holding(whole, signed(pictures[170:200], fps=1)).compare(1, [0])[0].match == Match.COPY
    assert len(signed(pictures[:2], fps=1e-6).array()) < MOST_STEPS


def test_a_copy_is_found_among_many_takes_by_judging_a_few(monkeypatch):
    judged, judge = [], confirm.judge
    monkeypatch.setattr(confirm, "judge", lambda *given: judged.append(1) or judge(*given))
    copy = [each[4:-4, 5:-5].copy() for each in take(137, 2.5, start=0.3)]
    held = holding(*(signed(take(seed, 3)) for seed in range(150)), signed(copy))
    found = held.compare(150, range(150))
    assert [each for each in found if found[each].match > Match.UNSURE] == [137]
    assert len(judged) <= 7
