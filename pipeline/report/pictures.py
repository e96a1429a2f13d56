"""Small pictures for the page, written as `data:` addresses so that it needs no other file."""

import base64
import io

import cv2
import numpy as np
from numpy.typing import NDArray

from faceshard.flow import flow_colours
from faceshard.workers.decode.limits import BadSource
from faceshard.workers.decode.photo import read_photo
from faceshard.workers.decode.picture import Pixels


def decoded(data: bytes | None) -> Pixels:
    """Decode a picture to BGR. A missing or damaged one comes out grey, so that the page is still written."""
    try:
        return read_photo(io.BytesIO(data or b""))
    except BadSource:
        return np.full((16, 16, 3), 128, np.uint8)


def fitted(pixels: Pixels, side: int) -> Pixels:
    """Shrink a picture until it is no longer than `side`. Enlarging is left to the browser."""
    height, width = pixels.shape[:2]
    scale = min(side / max(height, width), 1)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)


def inline(pixels: Pixels, quality: int = 85) -> str:
    data = cv2.imencode(".webp", pixels, [cv2.IMWRITE_WEBP_QUALITY, quality])[1]
    return f"data:image/webp;base64,{base64.b64encode(data.tobytes()).decode()}"


def thumbnail(data: bytes | None, side: int, quality: int) -> str:
    return inline(fitted(decoded(data), side), quality)


def flow_picture(flow: NDArray[np.float32], full_pixels: float) -> Pixels:
    return cv2.cvtColor(flow_colours(flow, full_pixels), cv2.COLOR_RGB2BGR)
