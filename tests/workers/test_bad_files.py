"""Whatever is wrong with a file, it is recorded as that file's fault and never looks like a bug of ours."""

import io
import random
import re
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

import faceshard
from faceshard.workers.decode import photo
from faceshard.workers.decode.decord import DecordVideo
from faceshard.workers.decode.limits import BadSource
from faceshard.workers.decode.video import Video
from tests import media
from tests.helpers import build
from tests.workers.test_audio import film, soundtrack
from tests.workers.test_photo import saved

FILMS = {
    "mp4": ("aac", media.H264),
    "mkv": ("flac", media.H264),
    "webm": ("libopus", media.VP9),
    "avi": ("mp3", media.MPEG4),
    "ts": ("mp2", media.MPEG2),
    "flv": ("aac", media.H264),
}
PHOTOS = {"jpg": "JPEG", "png": "PNG", "webp": "WEBP", "tif": "TIFF", "avif": "AVIF", "jp2": "JPEG2000"}
FACE = media.scene((64, 48), (30, 24, 36))
WILD_BYTES = (b"\0" * 4, b"\xff" * 4, b"\x7f\xff\xff\xff", b"\x01", b"\x02", b"\x0b")


def mutated(data, dice):
    """Return the bytes cut short, or changed in a few places, mostly in the headers at either end."""
    if dice.random() < 0.15:
        return data[: dice.randrange(len(data))]
    data = bytearray(data)
    for _ in range(dice.randint(1, 4)):
        places = dice.randrange(400), -dice.randrange(5, 800), dice.randrange(len(data))
        at = dice.choice(places) % len(data)
        new = dice.choice([*WILD_BYTES, dice.randbytes(1)])
        data[at : at + len(new)] = new
    return data


def tiny_video(path, size, **settings):
    options = {"flags": "+ildct"} if settings.pop("interlaced", False) else {}
    return media.write_video(path, [FACE[: size[1], : size[0]].copy()] * 2, ("libx264", options), **settings)


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
def test_mutated_files_are_read_or_refused_with_a_cause(tmp_path, out):
    exif = Image.Exif()
    exif[0x0112], exif[0x010F], exif[0x011A] = 6, "maker", 72.0
    picture = Image.fromarray(np.rot90(FACE[..., ::-1]))
    whole = {end: saved(picture, kind, exif=exif.tobytes()).getvalue() for end, kind in PHOTOS.items()}
    for end, codecs in FILMS.items():
        whole[end] = film(tmp_path / f"whole.{end}", *codecs, seconds=1, fps=5, flashes=(0,)).read_bytes()
    (folder := tmp_path / "sources").mkdir()
    dice = random.Random(0)
    for end, data in whole.items():
        for number in range(20 if end in PHOTOS else 8):
            (folder / f"{number}.{end}").write_bytes(mutated(data, dice))

    settings = ("clips.mode=windows", "clips.width=32", "clips.height=32", "audio.mode=clips")
    build(folder, out, "--force", *(word for setting in settings for word in ("--set", setting)))

    sources = faceshard.open(out).table("sources").to_pylist()
    assert len(sources) == len(list(folder.iterdir()))
    assert {source["status"] for source in sources} == {"ok", "partial", "failed"}
    assert [source for source in sources if re.match(r"\w+: ", source["error"] or "")] == []


def test_exif_that_pillow_cannot_write_back():
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = 6, "maker"
    as_resolution = exif.tobytes().replace(b"\x01\x0f\x00\x02", b"\x01\x1a\x00\x02")
    assert photo.read_photo(saved(Image.fromarray(FACE), "JPEG", exif=as_resolution)).shape == (64, 48, 3)


def test_a_wild_length_in_a_photo_is_its_own_fault(tmp_path):
    data = saved(Image.fromarray(FACE), "JPEG2000").getvalue()
    at = data.index(b"jp2h") - 4
    (tmp_path / "a.jp2").write_bytes(data[:at] + b"\0\0\0\1jp2h" + (2**60).to_bytes(8) + data[at + 8 :])
    with open(tmp_path / "a.jp2", "rb") as file, pytest.raises(BadSource, match=r"damaged|not a readable"):
        photo.read_photo(file)


def test_a_wild_offset_in_a_video_is_no_fault_of_the_disk(tmp_path):
    path = media.write_video(tmp_path / "a.nut", [FACE] * 3)
    data = path.read_bytes()
    path.write_bytes(data[:-12] + (2**63 + 2**62).to_bytes(8) + data[-4:])  # the distance to its index
    with path.open("rb") as file:
        assert len(list(Video(file).frames())) == 3


def test_a_bug_in_reading_photos_is_not_blamed_on_the_photo(monkeypatch):
    monkeypatch.setattr(photo, "_to_bgr", lambda *_: int("a bug"))
    with pytest.raises(ValueError, match="a bug"):
        photo.read_photo(saved(Image.fromarray(FACE), "PNG"))


@pytest.mark.parametrize(
    ("size", "settings", "cause"),
    [
        ((2, 2), {"interlaced": True, "pix_fmt": "yuv444p"}, "cannot be deinterlaced"),
        ((64, 48), {"colorspace": 13}, "cannot convert its pixel format, colour matrix or size"),
    ],
)
def test_frames_that_ffmpeg_decodes_but_cannot_convert(tmp_path, size, settings, cause):
    data = tiny_video(tmp_path / "a.mkv", size, **settings).read_bytes()
    with pytest.raises(BadSource, match=cause):
        next(Video(io.BytesIO(data)).frames()).picture.resized((8, 8))


def test_a_stream_that_begins_long_after_the_others(tmp_path):
    path = tmp_path / "a.flv"
    with av.open(str(path), "w") as container:
        video, sound = container.add_stream("flv", 1, width=64, height=48), container.add_stream("mp3", 44100)
        for _ in range(200):
            container.mux(video.encode(av.VideoFrame.from_ndarray(FACE)))
        late = av.AudioFrame.from_ndarray(np.zeros((1, 8192), np.int16), "s16", "stereo")
        late.sample_rate, late.time_base, late.pts = 44100, Fraction(1, 44100), 199 * 44100
        container.mux(sound.encode(late))
    data = bytearray(path.read_bytes())
    data[4] = 1  # the header announces video alone
    video = Video(io.BytesIO(data))
    assert (len(list(video.frames())), video.damage) == (200, None)


def test_a_seek_past_what_a_timestamp_can_hold(tmp_path):
    data = tiny_video(tmp_path / "a.mkv", (64, 48)).read_bytes()
    with pytest.raises(BadSource, match="cannot be read from"):
        next(Video(io.BytesIO(data)).frames(1e20))


def test_a_clip_whose_sound_would_not_fit_a_row(tmp_path):
    with soundtrack(film(tmp_path / "a.mp4", seconds=1)) as track, pytest.raises(BadSource, match="36,000 s"):
        track.cut(0, 1e9)


@pytest.mark.parametrize("size", [(2, 2), (48, 48)])
def test_frames_that_decord_would_scramble_are_refused(tmp_path, size):
    with open(tiny_video(tmp_path / "a.mkv", size), "rb") as file, pytest.raises(BadSource, match="as RGB"):
        list(DecordVideo(file).frames())
