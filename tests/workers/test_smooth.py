"""Smoothing, on a face whose true landmarks are known."""

import cv2
import numpy as np
import pytest

from faceshard.schemas.sections.faces import ARCFACE_112
from faceshard.workers.decode.picture import Frame, Picture
from faceshard.workers.track.find import Sighting
from faceshard.workers.track.smooth import smooth_tracks
from tests import media

PIXELS = media.scene((200, 160), (100, 80, 90))
POINTS = np.add(ARCFACE_112, (44, 15))
COUNT = 40


def smoothed(landmarks, shifts=None, numbers=None, tracks=None):
    frames = []
    for n, points in enumerate(landmarks):
        x, y = (0, 0) if shifts is None else shifts[n]
        picture = Picture.of(cv2.warpAffine(PIXELS, np.array([[1.0, 0, x], [0, 1, y]]), (200, 160)))
        number, track = numbers[n] if numbers else n, tracks[n] if tracks else 0
        face = np.array([[0, 0, 1, 1, *points.ravel(), 1, 1]])
        frame = Frame(number, number / 25, picture)
        frames.append(Sighting(frame) if track is None else Sighting(frame, face, [track]))
    results = list(smooth_tracks(frames, 0.3))
    assert [result.frame for result in results] == [each.frame for each in frames]
    return np.array([points for each in results for points in each.steadied]).reshape(-1, 5, 2)


@pytest.mark.parametrize(
    "shifts",
    [
        np.zeros((COUNT, 2)),
        np.linspace((-30, -10), (30, 10), COUNT),
        np.random.default_rng(1).normal(0, 5, (COUNT, 2)),
        np.repeat([(0, 0), (25, 0)], COUNT // 2, axis=0),
    ],
    ids=["still", "steady", "shaking", "jump"],
)
def test_jitter_goes_and_motion_stays(shifts):
    truth = POINTS + shifts[:, None]
    noise = np.random.default_rng(0).normal(0, 0.7, truth.shape)
    error = smoothed(truth + noise, shifts) - truth
    assert np.diff(error, axis=0).std() < np.diff(noise, axis=0).std() / 5
    assert np.abs(error).mean() < np.abs(noise).mean() / 2


@pytest.mark.parametrize(
    "split",
    [
        {"tracks": [0] * 5 + [1] * 5},
        {"numbers": [*range(5), *range(6, 11)]},
        {"tracks": [0] * 4 + [None] + [0] * 5},
    ],
    ids=["cut", "missing number", "missing face"],
)
def test_nothing_crosses_a_cut_or_gap(split):
    landmarks = [POINTS] * 5 + [POINTS + 2] * 5
    result = smoothed(landmarks, **split)
    assert np.abs(result[:4] - POINTS).max() < 0.01
    assert np.abs(result[-5:] - POINTS - 2).max() < 0.01
    assert np.abs(smoothed(landmarks)[3] - POINTS).max() > 0.5


def test_a_smile_is_neither_early_nor_late():
    smile = np.interp(range(COUNT), [10, 20, 30], [0, 4, 0])
    result = smoothed([POINTS + np.outer([0, 0, 0, -1, 1], [width, 0]) for width in smile])
    widening = result[:, 4, 0] - POINTS[4, 0]
    assert np.average(range(COUNT), weights=widening) == pytest.approx(20, abs=0.2)
    assert widening.max() > 2.6
