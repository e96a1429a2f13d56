"""Writing and reading the challenges' files, and running the commands on them."""

import json

from PIL import Image

from faceshard.vocabulary import ABAW_ACTION_UNITS, ABAW_COMPOUND
from tests.helpers import build, cli

UNITS = [f"au{unit}" for unit in ABAW_ACTION_UNITS]
MULTI_TASK_HEADER = "image,valence,arousal,expression,aus"
COMPOUND_HEADER = "image_location," + ",".join(ABAW_COMPOUND).title()


def write(path, header, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = [header] * bool(header) + [",".join(map(str, row)) for row in rows]
    path.write_text("\n".join(lines) + "\n")
    return path


def tree(folder):
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def succeed(*words):
    result = cli(*words)
    assert result.status == 0, result
    return json.loads(result.out) if "--json" in words else result.out


def refusal(*words):
    result = cli(*words)
    assert (result.status, result.out) == (2, ""), result
    return result.err


def ready_made(folder, names, *options):
    """A dataset of tiny pictures, which needs no detector."""
    for number, name in enumerate(names):
        path = folder / "pictures" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (8 * number % 256, 0, 0)).save(path)
    build(folder / "pictures", folder / "dataset", "--set", "faces.ready_made=true", *options)
    return folder / "dataset"
