"""WebDataset shards: tar files in which the members of a sample share a name up to its first dot."""

import io
import json
import tarfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from faceshard.errors import UsageError
from faceshard.pipeline.export.names import digest
from faceshard.pipeline.export.stored import Stored
from faceshard.pipeline.export.ticker import Ticker
from faceshard.store.shards import read_rows

_TABLES = ("faces", "clips", "audio")


def write_webdataset(stored: Stored, shard_bytes: int, out: Path) -> dict[str, Any]:
    counts = {table: rows for table in _TABLES if (rows := stored.manifest.rows(table))}
    if not counts:
        raise UsageError(f"{stored.location} has no faces, clips or audio to export.")
    samples, ticker = Counter[str](), Ticker(sum(counts.values()))
    for table in counts:
        (out / table).mkdir()
        with ExitStack() as stack:
            shards: dict[str, _Shards] = {}
            source, place = None, 0
            for row in read_rows(stored.storage, stored.manifest.shards(table)):
                source, place = row["source"], place + 1 if row["source"] == source else 0
                split = row["split"] or "unsplit"
                if split not in shards:
                    shards[split] = _Shards(out, f"{table}/{split}", shard_bytes)
                    stack.callback(shards[split].close)
                # A digest, since a source's name may hold dots, or lead out of the folder when unpacked.
                samples[shards[split].add(f"{digest(source)}_{place:08d}", dict(_members(row)))] += 1
                ticker.add(1)
    return {"counts": {**counts, "shards": len(samples)}, "shards": dict(sorted(samples.items()))}


def _members(row: dict[str, Any]) -> Iterator[tuple[str, bytes]]:
    for column, prefix in (("aligned", ""), ("cropped", "cropped.")):
        if cell := row.pop(column, None):
            yield prefix + _extension(cell["bytes"]), cell["bytes"]
    for number, item in enumerate(row.pop("rgb", None) or ()):
        yield f"{number:05d}.{_extension(item)}", item
    for number, item in enumerate(row.pop("flow", None) or ()):
        yield f"{number:05d}.flow", item
    if cell := row.pop("audio", None):
        yield "wav", cell["bytes"]
    yield "json", json.dumps(row, separators=(",", ":")).encode()


def _extension(picture: bytes) -> str:
    return "png" if picture.startswith(b"\x89PNG") else "jpg"


class _Shards:
    """The numbered tar files of one table and split."""

    def __init__(self, out: Path, prefix: str, most_bytes: int) -> None:
        self._out, self._prefix, self._most_bytes, self._number = out, prefix, most_bytes, -1
        self._open_next()

    def add(self, key: str, members: dict[str, bytes]) -> str:
        """Gives the name of the shard that took the sample."""
        if self._tar.offset >= self._most_bytes:
            self.close()
            self._open_next()
        for suffix, data in members.items():
            member = tarfile.TarInfo(f"{key}.{suffix}")
            member.size = len(data)
            self._tar.addfile(member, io.BytesIO(data))
        return self._name

    def close(self) -> None:
        self._tar.close()

    def _open_next(self) -> None:
        self._number += 1
        self._name = f"{self._prefix}-{self._number:06d}.tar"
        self._tar = tarfile.TarFile(self._out / self._name, "x", format=tarfile.USTAR_FORMAT)
