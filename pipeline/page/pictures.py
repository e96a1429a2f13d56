"""Small pictures, as addresses that hold their own bytes."""

import base64
import io

import cv2
import numpy as np
from numpy.typing import NDArray

from workers.decode.photo import read_photo
from workers.decode.picture import Pixels
from workers.limits import BadSource


def decoded(data: bytes | None) -> Pixels:
    """Grey for a picture that is missing or damaged, which is no reason to withhold the page."""
    try:
        return read_photo(io.BytesIO(data or b""))
    except BadSource:
        return np.full((16, 16, 3), 128, np.uint8)


def fitted(pixels: Pixels, side: int) -> Pixels:
    """No longer than `side`. Never enlarged: the browser does that for free."""
    height, width = pixels.shape[:2]
    scale = min(side / max(height, width), 1)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)


def inline(pixels: Pixels, quality: int = 85) -> str:
    data = cv2.imencode(".webp", pixels, [cv2.IMWRITE_WEBP_QUALITY, quality])[1]
    return f"data:image/webp;base64,{base64.b64encode(data.tobytes()).decode()}"


def flow_colours(flow: NDArray[np.float32], full: float) -> Pixels:
    """Hue is the direction. White is still, and a step of `full` pixels is the pure colour."""
    x, y = flow[..., 0], flow[..., 1]
    hue = np.degrees(np.arctan2(y, x)) % 360
    strength = np.minimum(np.hypot(x, y) / full, 1)
    shades = np.dstack([hue, strength, np.ones_like(hue)]).astype(np.float32)
    return np.rint(cv2.cvtColor(shades, cv2.COLOR_HSV2BGR) * 255).astype(np.uint8)
