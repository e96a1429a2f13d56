"""The Arrow schema of every table, with what each column means. The manual's reference comes from here."""

import json
from collections.abc import Iterable
from typing import NamedTuple

import pyarrow as pa

FILE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
FEATURES = 2048


class Column(NamedTuple):
    name: str
    type: pa.DataType
    meaning: str = ""


def schema_of(columns: Iterable[Column]) -> pa.Schema:
    fields = [(column.name, column.type) for column in columns]
    # With this, Hugging Face `datasets` shows these columns as pictures.
    pictures = {name: {"_type": "Image"} for name, _ in fields if name in ("aligned", "cropped")}
    return pa.schema(
        fields, {"huggingface": json.dumps({"info": {"features": pictures}})} if pictures else None
    )


_SOURCE = Column("source", pa.string(), "The path below the source folder, with forward slashes")
_FRAME = Column("frame", pa.int64(), "[The frame's number](sources.md#frames), from 0")
_TIME = Column("time", pa.float64(), "Seconds from the first frame")
_SPLIT = Column("split", pa.string(), "`train`, `val`, `test` or null")

SOURCES = (
    _SOURCE,
    Column("status", pa.string(), "[`ok`, `partial` or `failed`](sources.md#damage)"),
    Column("error", pa.string(), "The cause"),
    Column("sha256", pa.string(), "Of the file. Null if it could not be read"),
    Column("frames", pa.int64(), "How many it has, up to any damage"),
    Column("faces", pa.int64(), "Its rows in `faces`"),
    Column("width", pa.int32(), "Upright, in square pixels"),
    Column("height", pa.int32(), "Likewise"),
    Column("fps", pa.float64(), "The average rate that the file states. Null for a photo"),
    Column(
        "duplicate_of", pa.string(), "The source that was kept instead, or `reference:` and a file's name"
    ),
    _SPLIT,
    Column("header_frames", pa.int64(), "The count that the file states, if it states one"),
    Column("clips", pa.int64(), "Its rows in `clips`"),
)

FRAMES = (_SOURCE, _FRAME, _TIME, Column("faces", pa.int32(), "A count"))

QUALITY = (
    Column("size", pa.float32(), "The box's longer side, in the source's pixels"),
    Column("roll", pa.float32(), "Degrees, clockwise in the picture"),
    Column("yaw", pa.float32(), "An estimate in degrees, positive when turned to the picture's right"),
    Column("sharpness", pa.float32(), "Variance of the Laplacian, in the middle of `aligned`"),
    Column(
        "residual", pa.float32(), "RMS distance of the aligned landmarks from the template, over its side"
    ),
    Column("outside", pa.float32(), "The share of `aligned` that lies outside the picture"),
)

FACES = (
    _SOURCE,
    _FRAME,
    _TIME,
    Column("track", pa.int32(), "With `source` and `frame`, the key. See [tracks](faces.md#tracks)"),
    Column("score", pa.float32(), "The detector's, from 0 to 1. 1 for a dataset's own landmarks"),
    Column("box", pa.list_(pa.float32(), 4), "x1, y1, x2, y2. It may reach beyond the frame"),
    Column(
        "landmarks",
        pa.list_(pa.float32(), 10),
        "x then y of the image-left eye, image-right eye, nose, image-left and image-right mouth corner",
    ),
    Column(
        "transform",
        pa.list_(pa.float64(), 6),
        "The 2x3 matrix, row by row, that took the landmarks onto the template and made `aligned`",
    ),
    Column("aligned", FILE, "An encoded picture. `path` is only a suggested file name"),
    Column("cropped", FILE, "The same for the box"),
    _SPLIT,
    Column("raw_landmarks", pa.list_(pa.float32()), "The detector's, where `landmarks` are not. Else null"),
    *QUALITY,
)

CLIPS = (
    _SOURCE,
    Column("track", pa.int32(), "Of a face clip. Null for whole frames"),
    Column("start_frame", pa.int64(), "The number of its first frame"),
    Column("start_time", pa.float64(), "That frame's seconds"),
    Column("fps", pa.float64(), "The clip's own rate"),
    Column("length", pa.int32(), "Its count of frames"),
    Column("frames", pa.list_(pa.int64()), "Each frame's number in the source"),
    Column("times", pa.list_(pa.float64()), "Each frame's seconds in the source"),
    Column("rgb", pa.list_(pa.binary()), "An encoded picture for each frame"),
    Column("flow", pa.list_(pa.binary()), "Item i leads from frame i to i + 1. Read it with `decode_flow`"),
    Column("audio", FILE, "A 16 kHz mono WAV that starts at `start_time`. Null without sound"),
    _SPLIT,
)

AUDIO = (
    _SOURCE,
    Column("start_time", pa.float64(), "Seconds from the first frame. A source's pieces join without a gap"),
    Column("audio", FILE, "A 16 kHz mono WAV"),
    _SPLIT,
)

# The store's own tables, which readers never see.

LEDGER = (
    _SOURCE,
    Column("kind", pa.string()),
    Column("size", pa.int64()),
    Column("stamp", pa.string(), "Changes when the file may have"),
    Column("sha256", pa.string()),
    Column("status", pa.string()),
    Column("faces", pa.int64()),
    Column("may_pass", pa.bool_(), "A failure that is worth trying again"),
    Column("given", pa.binary(), "The faces that its labels gave"),
    Column("marks", pa.string(), "A digest of the labels, split and `duplicate_of` that the driver gave it"),
    Column("identity", pa.string(), "What its split was drawn from, if it has marks"),
)

EMBEDDINGS = (
    _SOURCE,
    Column("sha256", pa.string()),
    Column("features", pa.list_(pa.float32(), FEATURES), "Of unit length, or zero for a blank video"),
)

SEGMENT = (  # a stretch of a long video, before its tracks are linked
    _TIME,
    Column("cut", pa.bool_()),
    Column(
        "faces", pa.list_(pa.list_(pa.float64())), "Each one's numbers, as workers/segments.py packs them"
    ),
    Column("aligned", pa.list_(pa.binary())),
    Column("cropped", pa.list_(pa.binary())),
)
