"""Files past the limits, under a cap on memory and time."""

import resource
import struct
import subprocess
import zlib

import numpy as np

from tests import media
from tests.helpers import command, rows


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def test_oversized_pictures_are_refused_without_being_decoded(archive, out):
    side = 20_000  # a valid one-bit PNG of 50 kB that would take 1.6 GB
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 1, 0, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(bytes((side // 8 + 1) * side)))
    (archive / "bomb.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b""))
    (archive / "bomb.y4m").write_bytes(b"YUV4MPEG2 W16000 H16000 F25:1 C420\nFRAME\n" + bytes(1000))
    wide = [np.zeros((8208, 8208, 3), np.uint8)]
    media.write_video(archive / "bomb.mp4", wide, ("libx264", {"preset": "ultrafast", "threads": "1"}))

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    subprocess.run(command(archive, out, "--workers", "0"), preexec_fn=cap, check=True, capture_output=True)
    assert {row["source"]: row["error"] for row in rows(out)["sources"] if row["error"]} == {
        "bomb.mp4": "8208x8208 is past the limit of 67,108,864 pixels a frame",
        "bomb.png": "20000x20000 is past the limit of 268,435,456 pixels in PNG",
        "bomb.y4m": "16000x16000 is past the limit of 67,108,864 pixels a frame",
    }
