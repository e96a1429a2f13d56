"""What a photo's metadata says about its colours and its visible part, beyond what Pillow applies."""

import re
import struct
from functools import partial

import numpy as np
from PIL import Image

from faceshard.workers.decode import gamut, hdr
from faceshard.workers.decode.joints import boxes
from faceshard.workers.decode.picture import Box, Pixels
from faceshard.workers.decode.span import Span

_CICP = re.compile(rb"\0\0\0\x04cICP(.)(.)", re.DOTALL)
_LINEAR = 8  # a transfer's code in ITU-T H.273
_USUAL_GAMMAS = (1.9, 2.45)  # programs name sRGB and video by such a gamma, and mean no change
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F")
_HEAD_BYTES = 65_536


def colour_conversion(image: Image.Image, span: Span) -> gamut.Develop | None:
    """Return what turns a photo's BGR pixels into sRGB, or None if they are that already."""
    info = image.info
    if image.format == "PNG" and (codes := _CICP.search(span.peek(0, _HEAD_BYTES).partition(b"IDAT")[0])):
        return _from_codes(ord(codes[1]), ord(codes[2]))
    if profile := icc_profile(image):
        fits = profile[16:20] == (b"GRAY" if image.mode in _GREY_MODES else b"RGB ")
        return gamut.from_profile(profile) if fits else None
    if image.format == "PNG" and "srgb" not in info:
        gamma = 1 / info["gamma"] if info.get("gamma") else 2.2
        is_usual = _USUAL_GAMMAS[0] < gamma < _USUAL_GAMMAS[1]
        primaries = info["chromaticity"] if len(info.get("chromaticity", ())) == 8 else gamut.SRGB
        return gamut.from_primaries(primaries, None if is_usual else gamma)
    for kind, content in _properties(image, span):
        if kind == b"colr" and content.startswith(b"nclx"):
            return _from_codes(int.from_bytes(content[4:6]), int.from_bytes(content[6:8]))
    return None


def icc_profile(image: Image.Image) -> bytes:
    profile = image.info.get("icc_profile")
    return profile if isinstance(profile, bytes) else b""


def visible_box(image: Image.Image, span: Span) -> Box:
    """Return the box that a viewer shows. libheif applies a clean aperture itself, and libavif does not."""
    for kind, content in _properties(image, span) if image.format == "AVIF" else ():
        if kind == b"clap" and len(content) == 32 and all((numbers := struct.unpack(">8i", content))[1::2]):
            width, height, x, y = np.divide(numbers[::2], numbers[1::2]).tolist()
            left, top = round((image.width - width) / 2 + x), round((image.height - height) / 2 + y)
            right, bottom = left + round(width), top + round(height)
            if 0 <= left < right <= image.width and 0 <= top < bottom <= image.height:
                return left, top, right, bottom
    return 0, 0, *image.size


def _from_codes(primaries: int, transfer: int) -> gamut.Develop | None:
    if transfer in (hdr.PQ, hdr.HLG):
        return partial(_tone_map, transfer, primaries)
    return gamut.from_primaries(
        gamut.WIDE_GAMUTS.get(primaries, gamut.SRGB), 1 if transfer == _LINEAR else None
    )


def _tone_map(transfer: int, primaries: int, pixels: Pixels) -> Pixels:
    return hdr.tone_map(pixels * np.uint16(257), transfer, primaries)


def _properties(image: Image.Image, span: Span) -> list[tuple[bytes, bytes]]:
    """Return the type and content of each property of a HEIF or AVIF file's main picture."""
    if image.format not in ("HEIF", "AVIF"):
        return []

    def children(start: int, end: int) -> dict[bytes, tuple[int, int]]:
        return {kind: (first, last) for kind, first, last in boxes(span, start, min(end, span.size))}

    def content(start: int, end: int) -> bytes:
        return span.peek(start, end - start)

    start, end = children(0, span.size).get(b"meta", (0, 0))
    meta = children(start + 4, end)  # a version and flags come first, here and in `pitm` and `ipma`
    lists = children(*meta.get(b"iprp", (0, 0)))
    if not (b"pitm" in meta and b"ipco" in lists and len(links := content(*lists.get(b"ipma", (0, 0)))) > 8):
        return []
    every = dict(enumerate(boxes(span, *lists[b"ipco"]), 1))
    main, id_bytes, index_bytes = (
        int.from_bytes(content(*meta[b"pitm"])[4:]),
        4 if links[0] else 2,
        1 + links[3] % 2,
    )
    at = 8
    while at + id_bytes < len(links):
        item, first = int.from_bytes(links[at : at + id_bytes]), at + id_bytes + 1
        at = first + links[first - 1] * index_bytes
        if item == main:
            fields = (links[place : place + index_bytes] for place in range(first, at, index_bytes))
            numbers = (int.from_bytes(field) % 2 ** (8 * index_bytes - 1) for field in fields)
            return [(every[n][0], content(*every[n][1:])) for n in numbers if n in every]
    return []
