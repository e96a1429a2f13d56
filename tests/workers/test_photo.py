import io
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import av
import cv2
import numpy as np
import pytest
from PIL import Image, ImageCms, PngImagePlugin

from faceshard.workers.decode import photo
from faceshard.workers.decode.limits import BadSource
from faceshard.workers.decode.photo import ImageSequence, Photo, read_photo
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


SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
SWAPPED = SRGB.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
IN_P3 = Image.fromarray(media.in_display_p3(media.numbered(5))[..., ::-1])


def box(kind, *contents):
    return (8 + len(b"".join(contents))).to_bytes(4) + kind + b"".join(contents)


def heif(kind, image, *properties):
    """Return a HEIC or AVIF file with more properties. Its coded picture is taken from an MP4."""
    codec, brand, item, header = {
        "HEIF": (media.HEVC, b"heic", b"hvc1", b"hvcC"),
        "AVIF": (media.AV1, b"avif", b"av01", b"av1C"),
    }[kind]
    movie = io.BytesIO()
    with av.open(movie, "w", "mp4") as container:
        stream = container.add_stream(codec[0], 1, dict(codec[1]), width=image.width, height=image.height)
        with ThreadPoolExecutor(1) as opener:  # `write_video` says why
            opener.submit(stream.codec_context.open).result()
        for packet in stream.encode(av.VideoFrame.from_image(image)) + stream.encode():
            packet.dts = packet.pts  # for a lone frame, x265 takes this from uninitialised memory
            container.mux(packet)
    with av.open(io.BytesIO(movie.getvalue())) as container:
        coded, settings = bytes(next(container.demux())), container.streams[0].codec_context.extradata
    size = box(b"ispe", struct.pack(">3I", 0, *image.size))
    every = [box(header, settings), size, box(b"pixi", bytes(4), b"\3\x08\x08\x08"), *properties]
    links = bytes(n + 128 * (each[4:8] in (header, b"clap")) for n, each in enumerate(every, 1))
    start = box(b"ftyp", brand, bytes(4), b"mif1", brand)
    meta = box(
        b"meta",
        bytes(4),
        box(b"hdlr", bytes(8), b"pict", bytes(13)),
        box(b"pitm", struct.pack(">IH", 0, 1)),
        box(b"iloc", struct.pack(">I5H2I", 0, 0x4400, 1, 1, 0, 1, 4096, len(coded))),
        box(b"iinf", struct.pack(">IH", 0, 1), box(b"infe", struct.pack(">I2H", 2 << 24, 1, 0), item, b"\0")),
        box(b"iprp", box(b"ipco", *every), box(b"ipma", struct.pack(">2IHB", 0, 1, 1, len(every)), links)),
    )
    return io.BytesIO(start + meta + box(b"mdat", bytes(4088 - len(start + meta)), coded))


def profile(space, connection, **tags):
    """Return a version 2 ICC profile."""
    table, data = len(tags).to_bytes(4), b""
    for name, content in tags.items():
        table += name.encode() + struct.pack(">2I", 132 + 12 * len(tags) + len(data), len(content))
        data += content
    header = struct.pack(
        ">3I4s4s4s12x4s", 128 + len(table + data), 0, 2 << 24, b"prtr", space, connection, b"acsp"
    )
    return header.ljust(128, b"\0") + table + data


def png(image, **chunks):
    info = PngImagePlugin.PngInfo()
    for name, content in chunks.items():
        info.add(name.encode(), content)
    return saved(image, "PNG", pnginfo=info)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
def test_a_colour_profile_is_applied(kind):
    stored = Image.fromarray(media.numbered(5))
    is_heif = kind == "HEIF"
    check(
        heif(kind, stored, box(b"colr", b"prof", SWAPPED))
        if is_heif
        else saved(stored, kind, icc_profile=SWAPPED)
    )


def test_a_colour_profile_is_applied_to_a_palette_and_to_crops():
    stored = Image.fromarray(media.numbered(5)).quantize()
    (frame,) = Photo(saved(stored, "PNG", icc_profile=SWAPPED)).frames()
    assert (
        media.colour_error(frame.picture.warp(np.eye(2, 3), media.HEIGHT, smooth=True, width=media.WIDTH))
        <= 8
    )


@pytest.mark.parametrize("kind", ["HEIF", "AVIF"])
def test_display_p3_that_is_named_by_its_code(kind):
    check(heif(kind, IN_P3, box(b"colr", b"nclx", struct.pack(">3HB", 12, 13, 6, 0))))


def test_the_colour_chunks_of_a_png():
    check(png(IN_P3, cICP=bytes([12, 13, 0, 1])))
    check(png(IN_P3, cHRM=struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000)))
    grey = Image.new("RGB", (8, 8), (55, 55, 55))
    assert (read_photo(png(grey, gAMA=(100_000).to_bytes(4))) == 128).all()
    assert (read_photo(png(grey, gAMA=(45_455).to_bytes(4))) == 55).all()
    assert (read_photo(png(grey, gAMA=(100_000).to_bytes(4), sRGB=b"\0")) == 55).all()


LINEAR_GREY = profile(b"GRAY", b"XYZ ", kTRC=b"curv" + struct.pack(">2IH2x", 0, 1, 256))


@pytest.mark.parametrize("level", [np.uint8(55), np.uint16(55 * 257)])
def test_a_grey_profile_is_applied(level):
    stored = Image.fromarray(np.full((8, 8), level))
    assert read_photo(saved(stored, "PNG", icc_profile=LINEAR_GREY)) == pytest.approx(128, abs=1)


def test_a_cmyk_profile_is_applied():
    # In this profile the coloured inks are invisible.
    ramp, identity = bytes(range(256)), struct.pack(">9i", *(65536 * np.eye(3, dtype=int)).flat)
    table = (
        b"mft1"
        + bytes(4)
        + bytes([4, 3, 2, 0])
        + identity
        + ramp * 4
        + bytes([255, 128, 128, 0, 128, 128]) * 8
    )
    inks = profile(b"CMYK", b"Lab ", A2B0=table + ramp * 3)
    stored = Image.new("CMYK", (8, 8), (200, 0, 0, 127))
    assert read_photo(saved(stored, "JPEG", icc_profile=inks)) == pytest.approx(119, abs=2)


@pytest.mark.parametrize(
    "icc", [SRGB, SWAPPED[:200], b"junk", LINEAR_GREY], ids=["srgb", "cut", "junk", "grey"]
)
@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_an_srgb_or_unusable_profile_changes_nothing(icc, mode):
    plain, tagged = (
        read_photo(saved(UPRIGHT.convert(mode), "JPEG", icc_profile=each)) for each in (None, icc)
    )
    assert np.array_equal(plain, tagged)


@pytest.mark.parametrize("kind", ["HEIF", "AVIF"])
def test_only_the_clean_aperture_is_shown(kind):
    stored = Image.fromarray(cv2.copyMakeBorder(np.asarray(UPRIGHT), 0, 16, 64, 0, cv2.BORDER_CONSTANT))
    check(heif(kind, stored, box(b"clap", struct.pack(">8i", 256, 1, 144, 1, 32, 1, -16, 2))))


@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        *((kind, "RGBA") for kind in ("PNG", "WEBP", "TIFF", "AVIF", "JPEG2000", "TGA")),
        ("PNG", "LA"),
        ("PNG", "P"),
    ],
)
def test_a_transparent_photo_is_shown_on_white(kind, mode):
    stored = np.full((16, 48, 4), 55, np.uint8)
    stored[..., 3] = np.repeat([0, 128, 255], 16)
    pixels = read_photo(saved(Image.fromarray(stored).convert(mode), kind, exact=True))
    assert pixels[8, 8::16, 1] == pytest.approx([255, 155, 55], abs=2)


@pytest.mark.parametrize(
    ("kind", "mode", "key"), [("GIF", "L", 55), ("PNG", "L", 55), ("PNG", "RGB", (55,) * 3)]
)
def test_a_colour_that_stands_for_transparency(kind, mode, key):
    stored = Image.fromarray(np.array([[55, 99]], np.uint8)).convert(mode)
    assert read_photo(saved(stored, kind, transparency=key))[0, :, 1].tolist() == [255, 99]


def test_the_unused_fourth_byte_of_a_tga_hides_nothing():
    stored = UPRIGHT.copy()
    stored.putalpha(0)
    check(saved(stored, "TGA"))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
def test_a_very_large_photo_is_kept_at_half_size_in_its_own_coordinates(monkeypatch, kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    large = UPRIGHT.resize((1281, 721), Image.Resampling.NEAREST).transpose(Image.Transpose.ROTATE_90)
    unlimited = Photo(saved(large, kind, exif=exif))
    monkeypatch.setattr(photo, "_MOST_KEPT_PIXELS", 500_000)
    (frame,) = Photo(saved(large, kind, exif=exif)).frames()
    assert (frame.picture.size, frame.picture._stored.size) == ((1281, 721), (641, 361))
    (whole,) = unlimited.frames()
    for x, y in (0, 600), (1100, 0):
        half, full = (
            each.picture.warp(np.array([[0.5, 0, -x / 2], [0, 0.5, -y / 2]]), 60, smooth=True)
            for each in (frame, whole)
        )
        assert cv2.absdiff(half, full).mean() < 4


@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [
        ("WEBP", {}, "16,000 pixels in WEBP"),
        ("AVIF", {}, "32,000 pixels in AVIF"),
        ("JPEG", {"progressive": True, "subsampling": 0}, "32,000 pixels in a progressive JPEG"),
        ("TIFF", {"compression": "tiff_lzw", "strip_size": 2**30}, "32,000 pixels in a TIFF"),
    ],
)
def test_costly_formats_have_a_lower_limit(monkeypatch, kind, options, cause):
    monkeypatch.setattr(photo, "MAX_PHOTO_PIXELS", 64_000)
    check(saved(UPRIGHT, "JPEG", progressive=True))
    check(saved(UPRIGHT, "TIFF", compression="tiff_lzw", strip_size=4096))
    with pytest.raises(BadSource, match=f"256x144 is past the limit of {cause}"):
        read_photo(saved(UPRIGHT, kind, **options))


def test_numbered_pictures_of_another_shape_are_fitted():
    files = {"1": saved(UPRIGHT, "PNG"), "2": saved(UPRIGHT.resize((300, 300)), "PNG")}
    _, second = ImageSequence([(1, "1"), (2, "2")], files.get, 25).frames()
    pixels = second.picture.resized(UPRIGHT.size)
    assert media.read_number(pixels[:, 56:200]) == 5 and not pixels[:, :56].any()
