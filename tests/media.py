"""Makes the tests' videos and photos. Numbered frames carry their own number as a barcode."""

import functools
import struct
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import av
import cv2
import numpy as np

from tests import assets

WIDTH, HEIGHT, FPS = 256, 144, 30
PATCHES = np.array([(40, 40, 200), (60, 180, 40), (200, 60, 40), (140, 172, 224)], np.uint8)  # BGR
H264 = (
    "libx264",
    {"preset": "veryfast", "x264-params": "keyint=12:bframes=2:b-adapt=0:scenecut=0:threads=1"},
)
HEVC = ("libx265", {"preset": "ultrafast", "x265-params": "keyint=12:open-gop=0:pools=none:log-level=none"})
VP8 = ("libvpx", {"cpu-used": "8", "b": "600k", "g": "12"})
VP9 = ("libvpx-vp9", {"cpu-used": "8", "deadline": "realtime", "b": "600k", "g": "12"})
AV1 = ("libsvtav1", {"preset": "12", "g": "12"})
MPEG2 = ("mpeg2video", {"b": "1500k", "g": "12", "bf": "2"})
MPEG4 = ("mpeg4", {"b": "1000k", "g": "12", "bf": "2"})
_TEXTURE = cv2.GaussianBlur(
    np.random.default_rng(0).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8), (0, 0), 0.8
)
_FACE_CENTRE, _FACE_HEIGHT = (265, 215), 230  # in the portrait


@functools.cache
def read_portrait():
    """Return the demo's photograph. It is read on first use, after the session has fetched it."""
    return cv2.imread(str(assets.PORTRAIT))


def numbered(number):
    """Return a frame with a barcode along the top, known colours along the bottom, and texture between."""
    picture = np.roll(_TEXTURE, number, axis=1)
    bits = [bit == "1" for bit in f"10{number:010b}{number % 7:03b}0"]
    picture[:24] = np.repeat(np.where(bits, 255, 0), WIDTH // 16)[:, None]
    picture[-24:] = np.repeat(PATCHES, WIDTH // 4, axis=0)
    return picture


def read_number(bgr):
    height, width = bgr.shape[:2]
    bits = "".join(str(int(bgr[height // 12, int((n + 0.5) * width / 16)].mean() > 127)) for n in range(16))
    number = int(bits[2:12], 2)
    return number if bits == f"10{number:010b}{number % 7:03b}0" else None


def colour_error(bgr):
    height, width = bgr.shape[:2]
    seen = [bgr[height * 11 // 12, int((n + 0.5) * width / 4)] for n in range(4)]
    return np.abs(np.array(seen, int) - PATCHES).max()


def in_display_p3(bgr):
    """Return the same colours in Display P3, by the matrices of CSS Color 4."""
    to_p3 = np.array([[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]])
    signal = bgr[..., ::-1] / 255
    light = np.where(signal < 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4) @ to_p3.T
    signal = np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return np.ascontiguousarray(np.rint(255 * signal[..., ::-1]).astype(np.uint8))


def scene(size, *faces, grey=90):
    """Return a flat picture with the portrait at each (x, y, face height) or (x, y, face height, roll)."""
    picture = np.full((size[1], size[0], 3), grey, np.uint8)
    for x, y, height, *roll in faces:
        scale = height / _FACE_HEIGHT
        portrait = read_portrait()[:430]
        portrait = cv2.GaussianBlur(portrait, (0, 0), 0.4 / scale) if scale < 0.7 else portrait
        matrix = cv2.getRotationMatrix2D(_FACE_CENTRE, roll[0] if roll else 0, scale)
        matrix[:, 2] += np.subtract((x, y), _FACE_CENTRE)
        cv2.warpAffine(portrait, matrix, size, picture, borderMode=cv2.BORDER_TRANSPARENT)
    return picture


def write_video(
    path, pictures=None, codec=H264, *, ticks=None, fps=FPS, muxing=None, convert=None, **settings
):
    """Encode BGR `pictures`, by default 48 numbered ones. `settings` go to the encoder's context."""
    pictures = [numbered(n) for n in range(48)] if pictures is None else list(pictures)
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(f"file:{path}", "w", options=muxing) as container:
        stream = container.add_stream(codec[0], fps, dict(codec[1]))
        stream.height, stream.width = pictures[0].shape[:2]
        stream.pix_fmt = "yuv420p"
        for name, value in settings.items():
            setattr(stream.codec_context, name, value)
        stream.codec_context.thread_count = 1
        # As root, SVT-AV1 gives the thread that opens it real-time priority, which would starve the rest.
        with ThreadPoolExecutor(1) as opener:
            opener.submit(stream.codec_context.open).result()
        for tick, picture in zip(ticks or range(len(pictures)), pictures, strict=True):
            frame = av.VideoFrame.from_ndarray(picture, "bgr24" if picture.dtype == np.uint8 else "bgr48le")
            frame = frame.reformat(format=stream.pix_fmt, **convert or {})
            frame.pts, frame.time_base = tick, Fraction(1, fps)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def face_video(path, frames=8, shift=0):
    """Write a small video of one moving face. Different `shift`s give different files."""
    return write_video(path, [scene((160, 128), (70 + shift + n, 64, 70)) for n in range(frames)])


def face_photo(path, shift=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix, scene((160, 128), (60 + shift, 64, 70)))[1].tobytes())
    return path


def remux(source, path, *, shift_seconds=0, muxing=None):
    with av.open(str(source)) as old, av.open(str(path), "w", options=muxing) as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for packet in old.demux(video=0):
            if packet.size:
                shift = round(shift_seconds / packet.time_base)
                packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                new.mux(packet)
    return path


def copied_from_a_bare_stream(source, path):
    """As `ffmpeg -i a.h264 -c copy a.mp4` writes it: stamped in the order of decoding, from before 0."""
    with av.open(str(source)) as old, av.open(str(path), "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for packet in old.demux(video=0):
            if packet.size:
                packet.pts, packet.stream = packet.dts, stream
                new.mux(packet)
    return path


def set_display_matrix(path, a, b, c, d):
    data = bytearray(path.read_bytes())
    struct.pack_into(">5i", data, data.rindex(b"tkhd") + 44, a << 16, b << 16, 0, c << 16, d << 16)
    path.write_bytes(data)


def packet_spans(path):
    """Return the offset and size of each video packet, in file order."""
    with av.open(str(path)) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]
