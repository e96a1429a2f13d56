"""Listing the media files below a folder or an S3 prefix."""

import os
import stat
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from faceshard.errors import UsageError
from faceshard.store import layout
from faceshard.workers.decode.source import Kind, file_stamp
from faceshard.workers.storage import s3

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


class File(NamedTuple):
    name: str
    size: int
    stamp: str


@dataclass
class Leftovers:
    """What a listing passed over.

    Attributes:
        skipped: how many files were not media, or lay in litter folders such as `__MACOSX`.
        blind_spots: the cause for each folder that could not be listed, and None for each empty one.
    """

    skipped: int = 0
    blind_spots: dict[str, str | None] = field(default_factory=dict)


def kind_of(name: str) -> Kind | None:
    """Return whether a file is a video or a photo. Hidden files and our own previews are neither."""
    stem, _, extension = os.path.basename(name).rpartition(".")
    ignored = not stem or stem.startswith(".") or stem.endswith(".faceshard-preview")
    return None if ignored else KINDS.get(extension.lower())


def as_text(name: str) -> str:
    """Escape the bytes of a file name that are not valid Unicode, which Parquet could not store."""
    return name if name.isascii() else os.fsencode(name).decode(errors="backslashreplace")


def walk(root: str, found: Leftovers) -> Iterator[tuple[str, str, list[File]]]:
    """Yield each folder, its name below the root, and its media. Links are followed unless they loop."""
    above = frozenset(
        file_identity(os.path.join(root, *[".."] * depth)) for depth in range(1, root.count(os.sep) + 1)
    )
    pending = [(root, "", above - {file_identity(root)})]
    while pending:
        folder, prefix, ancestors = pending.pop()
        try:
            identity = file_identity(folder)
            if identity in ancestors:
                continue
            with os.scandir(folder) as listing:
                entries = list(listing)
        except OSError as error:
            if folder == root:
                raise UsageError(f"{root} cannot be listed: {error.strerror}.") from error
            found.blind_spots[as_text(prefix)] = error.strerror
            continue
        if any(entry.name == layout.STORE for entry in entries):
            continue  # this is a dataset, perhaps the very one being built
        if not entries:
            found.blind_spots[as_text(prefix)] = None

        files = []
        for entry in entries:
            if _is_folder(entry):
                if not is_litter(entry.name):
                    pending.append((entry.path, f"{prefix}{entry.name}/", ancestors | {identity}))
                else:
                    found.skipped += sum(len(names) for _, _, names in os.walk(entry.path))
            elif kind_of(entry.name) and (file := _media_file(entry)):
                files.append(file)
            else:
                found.skipped += 1
                if entry.is_symlink():  # it may lead to a folder on a disk that is not mounted
                    found.blind_spots[as_text(f"{prefix}{entry.name}/")] = None
        yield folder, prefix, files


def walk_s3(root: str, found: Leftovers) -> Iterator[tuple[str, str, list[File]]]:
    """Yield what `walk` does, for the objects below an S3 prefix."""
    start = len(s3.split(f"{root}/")[1])
    folders: defaultdict[str, list[File]] = defaultdict(list)
    datasets, others = set(), []
    try:
        for each in s3.listing(f"{root}/"):
            *parents, name = each["Key"][start:].split("/")
            prefix = "".join(f"{parent}/" for parent in parents)
            if layout.STORE in parents:
                datasets.add(prefix.partition(f"{layout.STORE}/")[0])
            elif kind_of(name) and not any(map(is_litter, parents)):
                folders[prefix].append(File(name, each["Size"], each["ETag"]))
            elif name:
                others.append(prefix)
    except FileNotFoundError:
        raise UsageError(f"{root}: there is no such bucket.") from None
    found.skipped += sum(not prefix.startswith(tuple(datasets)) for prefix in others)
    for prefix, files in folders.items():
        if not prefix.startswith(tuple(datasets)):
            yield f"{root}/{prefix}"[:-1], prefix, files


def is_litter(folder: str) -> bool:
    return folder.startswith(".") or folder.lower() in _LITTER_FOLDERS


def file_identity(path: str) -> tuple[int, int]:
    """Return a path's device and inode, which are the same whichever link leads to it."""
    status = os.stat(path)
    return status.st_dev, status.st_ino


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to itself
        return False


def _media_file(entry: os.DirEntry[str]) -> File | None:
    try:
        status = entry.stat()
    except OSError:  # a broken link: reading it will fail, and that is recorded
        return File(entry.name, 0, "")
    return File(entry.name, *file_stamp(status)) if stat.S_ISREG(status.st_mode) else None
