import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from faceshard.workers.decode.limits import BadSource
from faceshard.workers.decode.photo import read_photo
from tests import media

UPRIGHT = Image.fromarray(media.numbered(5)[..., ::-1])


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return io.BytesIO(file.getvalue())


def check(file):
    pixels = read_photo(file)
    assert (pixels.shape, media.read_number(pixels)) == ((media.HEIGHT, media.WIDTH, 3), 5)
    assert media.colour_error(pixels) <= 8


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "AVIF", "JPEG2000", "PPM", "TGA"])
def test_formats(kind):
    check(saved(UPRIGHT, kind))


@pytest.mark.parametrize(
    ("kind", "mode"), [("JPEG", "CMYK"), ("TIFF", "CMYK"), ("PNG", "RGBA"), ("WEBP", "RGBA")]
)
def test_colour_modes(kind, mode):
    check(saved(UPRIGHT.convert(mode), kind))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize(
    ("tag", "stored"),
    {
        2: "FLIP_LEFT_RIGHT",
        3: "ROTATE_180",
        4: "FLIP_TOP_BOTTOM",
        5: "TRANSPOSE",
        6: "ROTATE_90",
        7: "TRANSVERSE",
        8: "ROTATE_270",
    }.items(),
)
def test_exif_orientation(kind, tag, stored):
    exif = Image.Exif()
    exif[0x0112] = tag
    check(saved(UPRIGHT.transpose(Image.Transpose[stored]), kind, exif=exif))


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_16_bit_grey_keeps_its_levels(kind):
    grey = np.asarray(UPRIGHT.convert("L"))
    assert np.array_equal(
        read_photo(saved(Image.fromarray(grey.astype(np.uint16) * 257), kind))[..., 1], grey
    )


def test_floating_point_grey_keeps_its_levels():
    grey = np.asarray(UPRIGHT.convert("L"))
    assert np.array_equal(read_photo(saved(Image.fromarray(grey / np.float32(255)), "TIFF"))[..., 1], grey)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "BMP"])
def test_cut_short(kind):
    data = saved(UPRIGHT, kind).getvalue()
    with pytest.raises(BadSource, match=r"damaged|not a readable"):
        read_photo(io.BytesIO(data[: len(data) // 2]))


def test_jpeg_with_a_hole():
    data = saved(UPRIGHT, "JPEG", quality=95).getvalue()
    with pytest.raises(BadSource, match="damaged"):
        read_photo(io.BytesIO(data[:4000] + bytes(4096) + data[8096:]))


def test_too_many_pixels_are_refused_from_the_header():
    data = bytearray(saved(UPRIGHT, "PNG").getvalue())
    struct.pack_into(">II", data, 16, 60_000, 60_000)
    struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    with pytest.raises(BadSource, match="60000x60000 is past the limit of 268,435,456 pixels"):
        read_photo(io.BytesIO(data))
