"""The Arrow schema of every table. docs/dataset.md explains the columns."""

import json

import pyarrow as pa

IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])

SOURCES = pa.schema(
    [
        ("source", pa.string()),
        ("status", pa.string()),
        ("error", pa.string()),
        ("sha256", pa.string()),
        ("frames", pa.int64()),
        ("faces", pa.int64()),
        ("width", pa.int32()),
        ("height", pa.int32()),
        ("fps", pa.float64()),
        ("duplicate_of", pa.string()),
        ("split", pa.string()),
    ]
)

FRAMES = pa.schema(
    [("source", pa.string()), ("frame", pa.int64()), ("time", pa.float64()), ("faces", pa.int32())]
)

FACES = pa.schema(
    [
        ("source", pa.string()),
        ("frame", pa.int64()),
        ("time", pa.float64()),
        ("track", pa.int32()),
        ("score", pa.float32()),
        ("box", pa.list_(pa.float32(), 4)),
        ("landmarks", pa.list_(pa.float32(), 10)),
        ("transform", pa.list_(pa.float64(), 6)),
        ("aligned", IMAGE),
        ("cropped", IMAGE),
        ("split", pa.string()),
    ],
    # With this, Hugging Face `datasets` shows the two columns as pictures.
    metadata={
        "huggingface": json.dumps(
            {"info": {"features": {name: {"_type": "Image"} for name in ("aligned", "cropped")}}}
        )
    },
)

# The store's own tables, which readers never see.

LEDGER = pa.schema(
    [
        ("source", pa.string()),
        ("kind", pa.string()),
        ("size", pa.int64()),
        ("stamp", pa.string()),  # changes when the file may have
        ("sha256", pa.string()),
        ("status", pa.string()),
        ("faces", pa.int64()),
        ("may_pass", pa.bool_()),  # a failure that is worth trying again
    ]
)

SEGMENT = pa.schema(  # a stretch of a long video, before its tracks are linked
    [
        ("time", pa.float64()),
        ("cut", pa.bool_()),
        ("faces", pa.list_(pa.list_(pa.float64()))),
        ("transforms", pa.list_(pa.list_(pa.float64()))),
        ("aligned", pa.list_(pa.binary())),
        ("cropped", pa.list_(pa.binary())),
    ]
)

SCHEMAS = {"sources": SOURCES, "frames": FRAMES, "faces": FACES, "ledger": LEDGER, "segment": SEGMENT}
