"""Finding an MXNet checkpoint's two files, its graph and its weights, and converting them."""

import os
import re
import tempfile
from pathlib import Path

from faceshard.errors import UsageError
from faceshard.pipeline.models.archive import MAX_MODEL_BYTES, member_names, read_member
from faceshard.pipeline.models.convert.params import CheckpointError, read_params
from faceshard.pipeline.models.convert.symbol import to_onnx
from faceshard.workers.detect.load import load_detector
from faceshard.workers.detect.model import DetectorModel
from faceshard.workers.inference.runtime import CPU

_PARAMS = re.compile(r"([^.].*)-\d+\.params")  # not the `._` files that macOS adds


def convert(given: Path) -> tuple[str, bytes]:
    """Return a checkpoint's prefix and its ONNX file, which has been run once as an SSH model.

    `given` is its `.params` or `-symbol.json` file, their prefix, or a folder or zip that holds them.
    """
    is_archive = given.suffix.lower() == ".zip" and given.is_file()
    home = given if is_archive or given.is_dir() else given.parent
    names = member_names(home) if is_archive else os.listdir(home) if home.is_dir() else []
    found = [
        match
        for match in map(_PARAMS.fullmatch, sorted(names))
        if match and (home == given or given.name in (match[0], match[1], f"{match[1]}-symbol.json"))
    ]
    if not found:
        raise UsageError(f"No MXNet checkpoint at {given}: one is NAME-0000.params with NAME-symbol.json.")
    if len(found) > 1:
        raise UsageError(f"{given} fits {', '.join(each[0] for each in found)}. Name one .params file.")
    params, prefix = found[0][0], found[0][1]
    symbol = f"{prefix}-symbol.json"
    if symbol not in names:
        raise UsageError(f"{home / params} holds only weights. Put its graph, {symbol}, beside it.")

    def read(name: str) -> bytes:
        if not is_archive and (home / name).stat().st_size > MAX_MODEL_BYTES:
            raise CheckpointError("it is past the limit of 2 GiB for a model")
        return read_member(home, name) if is_archive else (home / name).read_bytes()

    arrays = None
    try:
        arrays = read_params(read(params))
        data = to_onnx(read(symbol), arrays).SerializeToString()
    except CheckpointError as error:
        raise UsageError(f"{home / (params if arrays is None else symbol)}: {error}.") from None
    load_detector(DetectorModel(str(home / symbol), data, "ssh"), CPU)
    return prefix, data


def convert_zip(data: bytes) -> bytes:
    """Return the ONNX file for the bytes of a zipped checkpoint."""
    with tempfile.NamedTemporaryFile(suffix=".zip") as file:
        Path(file.name).write_bytes(data)
        return convert(Path(file.name))[1]
