"""Finding the sources: every video and photo below the given paths, by name."""

import hashlib
import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from faceshard import layout
from faceshard.errors import UsageError
from workers.source import Kind, Source, file_stamp

_VIDEO = (
    "3g2 3gp asf avi divx dv f4v flv gif h264 h265 264 265 hevc ivf m1v m2t m2ts m2v m4v mjpeg mjpg mkv "
    "mod mov mp4 mpe mpeg mpg mts mxf nut ogm ogv qt rm rmvb tod ts vob webm wmv wtv y4m"
)
_PHOTO = "avif bmp heic heif hif j2k jfif jp2 jpe jpeg jpg mpo pbm pgm png pnm ppm tga tif tiff webp"
KINDS: dict[str, Kind] = {
    **dict.fromkeys(_VIDEO.split(), "video"),
    **dict.fromkeys(_PHOTO.split(), "photo"),
}
_LITTER_FOLDERS = {
    "__macosx",
    "@eadir",
    "$recycle.bin",
    "#recycle",
    "lost+found",
    "system volume information",
}
_NUMBERED = re.compile(r"(.*?)(\d{1,15})(\D*)\.[^.]+", re.DOTALL)


class _File(NamedTuple):
    name: str
    size: int
    stamp: str


@dataclass
class Discovery:
    """Attributes:
    skipped: files that are not media, and litter.
    roots: the given folders, and how many sources each holds.
    blind_spots: folders that were empty or could not be listed, by name, with the cause.
    """

    sources: dict[str, Source] = field(default_factory=dict)
    skipped: int = 0
    roots: dict[str, int] = field(default_factory=dict)
    blind_spots: dict[str, str | None] = field(default_factory=dict)

    def add(self, source: Source) -> None:
        first = self.sources.setdefault(source.name, source)
        if first is not source and os.path.realpath(first.location) != os.path.realpath(source.location):
            raise UsageError(
                f"{first.location} and {source.location} would both be the source {source.name!r}. "
                "Give a folder above both, or rename one."
            )


def discover(paths: Sequence[str], *, sequences: bool) -> Discovery:
    """With `sequences`, the numbered pictures of a folder are one source, named after the folder."""
    found = Discovery()
    for given in paths:
        root = os.path.abspath(os.path.expanduser(given))
        if os.path.isdir(root):
            found.roots[root] = 0
            for folder, prefix, files in _walk(root, found):
                for source in _sources(folder, prefix, files, sequences):
                    found.add(source)
                    found.roots[root] += 1
        elif not os.path.isfile(root):
            raise UsageError(f"{given}: no such file or folder.")
        elif kind := _kind(root):
            found.add(Source(_text(os.path.basename(root)), root, kind, *file_stamp(os.stat(root))))
        else:
            found.skipped += 1
    found.sources = dict(sorted(found.sources.items()))
    return found


def _kind(name: str) -> Kind | None:
    stem, _, extension = os.path.basename(name).rpartition(".")
    return KINDS.get(extension.lower()) if stem and not stem.startswith(".") else None


def _text(name: str) -> str:
    """Parquet holds only valid Unicode, and a file name need not be."""
    return name if name.isascii() else os.fsencode(name).decode(errors="backslashreplace")


def _walk(root: str, found: Discovery) -> Iterator[tuple[str, str, list[_File]]]:
    """Each folder, its name below the root, and its media. Links are followed unless they loop."""
    above = frozenset(
        _identity(os.path.join(root, *[".."] * depth)) for depth in range(1, root.count(os.sep) + 1)
    )
    pending = [(root, "", above - {_identity(root)})]
    while pending:
        folder, prefix, ancestors = pending.pop()
        try:
            identity = _identity(folder)
            if identity in ancestors:
                continue
            with os.scandir(folder) as listing:
                entries = list(listing)
        except OSError as error:
            if folder == root:
                raise UsageError(f"{root} cannot be listed: {error.strerror}.") from error
            found.blind_spots[_text(prefix)] = error.strerror
            continue
        if any(entry.name == layout.STORE for entry in entries):
            continue  # a dataset, perhaps the very one being built
        if not entries:
            found.blind_spots[_text(prefix)] = None

        files = []
        for entry in entries:
            if _is_folder(entry):
                if not entry.name.startswith(".") and entry.name.lower() not in _LITTER_FOLDERS:
                    pending.append((entry.path, f"{prefix}{entry.name}/", ancestors | {identity}))
                else:
                    found.skipped += sum(len(names) for _, _, names in os.walk(entry.path))
            elif _kind(entry.name) and (file := _media_file(entry)):
                files.append(file)
            else:
                found.skipped += 1
                if entry.is_symlink():  # perhaps to a folder on a disk that is not mounted
                    found.blind_spots[_text(f"{prefix}{entry.name}/")] = None
        yield folder, prefix, files


def _identity(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to itself
        return False


def _media_file(entry: os.DirEntry[str]) -> _File | None:
    try:
        status = entry.stat()
    except OSError:  # a broken link: reading it will fail, and that is recorded
        return _File(entry.name, 0, "")
    return _File(entry.name, *file_stamp(status)) if stat.S_ISREG(status.st_mode) else None


def _sources(folder: str, prefix: str, files: list[_File], sequences: bool) -> Iterator[Source]:
    numbered: defaultdict[tuple[str, str], list[tuple[int, _File]]] = defaultdict(list)
    for file in files:
        kind = _kind(file.name)
        assert kind
        if sequences and kind == "photo" and (match := _NUMBERED.fullmatch(file.name)):
            numbered[match[1], match[3]].append((int(match[2]), file))
        else:
            yield Source(_text(prefix + file.name), f"{folder}/{file.name}", kind, file.size, file.stamp)
    for (before, after), members in numbered.items():
        name = prefix.rstrip("/") or os.path.basename(folder)
        if len(numbered) > 1:
            name += f"/{before}#{after}"
        yield _sequence(_text(name), folder, sorted(members))


def _sequence(name: str, folder: str, members: list[tuple[int, _File]]) -> Source:
    stamp = hashlib.sha256(ascii([tuple(file) for _, file in members]).encode()).hexdigest()
    size = sum(file.size for _, file in members)
    return Source(
        name, folder, "sequence", size, stamp, tuple((number, file.name) for number, file in members)
    )
