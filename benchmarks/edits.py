"""Make the usual edits from footage of two people, and the usual disturbances from footage of one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
from numpy.typing import NDArray

SIZE, FACE_HEIGHT, FRAMES = (320, 192), 88, 72
_MIDDLE = FRAMES // 2

Footage = NDArray[np.float32]
"""Footage is BGR [FRAMES, height, width, 3] at `SIZE`, with a face of about `FACE_HEIGHT` in the middle."""


@dataclass(frozen=True)
class Edit:
    pictures: Footage
    share: NDArray[np.float64]  # how much of each frame's face is the second person's
    fps: int = 25
    crf: int = 23


def _ramp(frames: int) -> NDArray[np.float64]:
    """Rise from 0 to 1 around the middle, with this many frames in between."""
    return ((np.arange(FRAMES) - (_MIDDLE - frames // 2) + 1) / (frames + 1)).clip(0, 1)


def _during(frames: int) -> NDArray[np.float64]:
    return np.isin(np.arange(FRAMES), range(_MIDDLE, _MIDDLE + frames)).astype(float)


def _each(values: NDArray[np.float64]) -> Footage:
    return values.astype(np.float32)[:, None, None, None]


def _mix(a: Footage, b: Footage, share: NDArray[np.float64], crf: int = 23) -> Edit:
    return Edit(a + (b - a) * _each(share), share, crf=crf)


def _dissolve(a: Footage, b: Footage, frames: int = 0) -> Edit:
    return _mix(a, b, _ramp(frames))


def _same_set(a: Footage, b: Footage, frames: int = 0) -> Edit:
    """Change only the head, so that the background and the shoulders stay."""
    mask = np.zeros(SIZE[::-1], np.float32)
    cv2.ellipse(mask, (SIZE[0] // 2, SIZE[1] // 2 - 6), (48, 62), 0, 0, 360, 1, -1)
    return _dissolve(a, a + (b - a) * cv2.blur(mask, (9, 9))[..., None], frames)


def _grey(a: Footage) -> Footage:
    return a.mean(axis=3, keepdims=True).repeat(3, axis=3)


def _fade(a: Footage, b: Footage, level: int, frames: int) -> Edit:
    cut = _dissolve(a, b)
    return Edit(level + (cut.pictures - level) * _each(np.abs(2 * _ramp(frames) - 1)), cut.share)


def _wipe(a: Footage, b: Footage, frames: int, axis: int) -> Edit:
    length = a.shape[axis]
    edge = _ramp(frames) * length
    passed = np.expand_dims(np.arange(length) < edge[:, None], (3 - axis, 3))
    return Edit(np.where(passed, b, a), ((edge - length / 2) / FACE_HEIGHT + 0.5).clip(0, 1))


def _tile(a: Footage, b: Footage) -> Edit:
    """Switch the speaker in a small tile beside a still slide."""
    cut, slide = _dissolve(a, b), np.full((FRAMES, 360, 640, 3), 200, np.float32)
    slide[:, 12:108, 468:628] = [
        cv2.resize(each, (160, 96), interpolation=cv2.INTER_AREA) for each in cut.pictures
    ]
    return Edit(slide, cut.share)


def _repeated(edit: Edit, times: float, fps: int, step: int = 1) -> Edit:
    """Show every `step`th frame `times` times."""
    shown = (np.arange(0, FRAMES // step, 1 / times) + 1e-6).astype(int) * step
    return Edit(edit.pictures[shown], edit.share[shown], fps)


def _alone(a: Footage, crf: int = 23) -> Edit:
    return Edit(a, np.zeros(FRAMES), crf=crf)


def _flash(a: Footage, frames: int, gain: float, lift: float = 0) -> Edit:
    return _alone(a + (a * (gain - 1) + lift) * _each(_during(frames)))


def _moved(a: Footage, path: Callable[[int], tuple[float, float, float]]) -> Edit:
    """Move the camera. `path` gives each frame's shift in x and y, and its zoom. The shutter blurs motion."""

    def view(n: int, moment: float) -> Footage:
        x, y, zoom = np.add(path(n), np.subtract(path(n + 1), path(n)) * moment)
        matrix = cv2.getRotationMatrix2D((SIZE[0] / 2, SIZE[1] / 2), 0, zoom) + np.array(
            [[0, 0, x], [0, 0, y]]
        )
        return cv2.warpAffine(a[n], matrix, SIZE, borderMode=cv2.BORDER_REPLICATE)

    return _alone(np.array([sum(view(n, k / 8) for k in range(4)) / 4 for n in range(FRAMES)]))


def _caption(a: Footage) -> Edit:
    banner = np.full((60, SIZE[0], 3), (120, 30, 20), np.uint8)
    cv2.putText(banner, "Breaking news", (30, 38), cv2.FONT_HERSHEY_SIMPLEX, 1.1, (255, 255, 255), 2)
    a = a.copy()
    a[_MIDDLE:, -len(banner) :] = banner
    return _alone(a)


def _slide_change(a: Footage, b: Footage) -> Edit:
    """Change all of the picture but the speaker's inset."""
    pictures = _dissolve(a[:, ::-1, :40].repeat(8, axis=2), 255 - b[:, ::-1, :40].repeat(8, axis=2)).pictures
    pictures[:, 24:168, 100:220] = a[:, 24:168, 100:220]
    return _alone(pictures)


def _hand(a: Footage) -> Edit:
    """Pass a patch of skin colour, half as wide as the face, across it in half a second."""
    a = a.copy()
    for n, picture in enumerate(a):
        cv2.ellipse(picture, (160 + 12 * (n - _MIDDLE), 120), (20, 55), 15, 0, 360, (110, 140, 190), -1)
    return _alone(a)


Make = Callable[[Footage, Footage], Edit]

TWO_PEOPLE: dict[str, Make] = {
    "Cut, in the same framing": _dissolve,
    "Cut, of the head alone": _same_set,
    "Cut, of the head alone, in grey": lambda a, b: _same_set(_grey(a), _grey(b)),
    "Cut, at 15% of the light": lambda a, b: _dissolve(a * 0.15, b * 0.15),
    "Cut, at 20% of the contrast": lambda a, b: _dissolve(a * 0.2 + 110, b * 0.2 + 110),
    "Cut, heavily compressed": lambda a, b: _mix(a, b, _ramp(0), crf=40),
    "Cut, at 5 fps saved as 30": lambda a, b: _repeated(_dissolve(a, b), 6, 30, step=5),
    "Switch in a small tile": _tile,
    "Shot of 1 frame": lambda a, b: _mix(a, b, _during(1)),
    "Shot of 4 frames": lambda a, b: _mix(a, b, _during(4)),
    **{f"Dissolve of {n} frames": partial(_dissolve, frames=n) for n in (4, 12, 25, 50)},
    "Dissolve of 12 frames, of the head alone": partial(_same_set, frames=12),
    "Dissolve of 12 frames, dim and grey": lambda a, b: _dissolve(_grey(a) / 4, _grey(b) / 4, 12),
    "Fade through black": partial(_fade, level=0, frames=11),
    "Fade through white": partial(_fade, level=255, frames=24),
    "Wipe across": partial(_wipe, frames=25, axis=2),
    "Wipe down": partial(_wipe, frames=12, axis=1),
}
ONE_PERSON: dict[str, Make] = {
    "Untouched": lambda a, _: _alone(a),
    "5 fps saved as 30": lambda a, _: _repeated(_alone(a), 6, 30, step=5),
    "24 fps saved as 60": lambda a, _: _repeated(_alone(a), 2.5, 60),
    "Flash of 1 frame": lambda a, _: _flash(a, 1, 1.4),
    "Flash of 2 frames": lambda a, _: _flash(a, 2, 1, 90),
    "Flash of 3 frames, burnt out": lambda a, _: _flash(a, 3, 2, 40),
    "Exposure halved": lambda a, _: _flash(a, FRAMES, 0.5),
    "Light from one side": lambda a, _: _alone(
        a * (1 + _each(_ramp(6)) * np.linspace(-1, 1, SIZE[0], dtype=np.float32)[:, None])
    ),
    "Shaking camera": lambda a, _: _moved(a, lambda n: (14 * np.sin(1.3 * n), 9 * np.sin(1.9 * n), 1)),
    "Quick pan": lambda a, _: _moved(a, lambda n: (80 * np.tanh((n - _MIDDLE) / 4), 0, 1)),
    "Quick zoom": lambda a, _: _moved(a, lambda n: (0, 0, 1.2 + 0.5 * np.tanh((n - _MIDDLE) / 5))),
    "Caption": lambda a, _: _caption(a),
    "Slide changing behind an inset": _slide_change,
    "Passing hand": lambda a, _: _hand(a),
    "Dim and noisy": lambda a, _: _alone(
        a / 4 + 3 * np.random.default_rng(0).standard_normal(a.shape, np.float32)
    ),
    "Heavily compressed": lambda a, _: _alone(a, crf=40),
}
