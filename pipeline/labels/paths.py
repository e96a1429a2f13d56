"""Judging a path in a label file: whether it is a file on this machine, and which sources it contradicts."""

import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from faceshard.errors import UsageError
from faceshard.pipeline.sources.listing import KINDS, file_identity
from faceshard.store.location import is_s3
from faceshard.workers.decode.source import Source

Parts = tuple[str, ...]

ROOTED = re.compile(r"[/\\~]|\.\.[/\\]|[^/\\]*:[/\\]")
"""The start of a path that does not lie below a source folder, such as `/data/`, `D:\\` or `../`."""


def parts_of(name: str) -> Parts:
    """Split a Windows or POSIX path into its folders and file, in lower case and Unicode's NFKC form."""
    return _split(name.lower() if name.isascii() else unicodedata.normalize("NFKC", name).casefold())


def stem_of(file: str) -> str:
    """Remove the extension if it is that of a video or photo. The dot in `take.2` is part of the name."""
    stem, _, extension = file.rpartition(".")
    return stem if stem and extension.lower() in KINDS else file


def below_root(source: Source) -> Parts:
    """Return the path of a source's file or folder, below the source folder."""
    parts = parts_of(source.name)
    return parts[:-1] if source.members and len(parts) > 1 and "#" in parts[-1] else parts


def identity(path: str) -> tuple[int, int] | None:
    """Return the device and inode of a local file, whichever link leads to it, or None if there is none."""
    try:
        return file_identity(path)
    except (OSError, ValueError):
        return None


def contradicts(path: str, source: Source) -> bool:
    """Return whether a rooted path, which ends in the source's name, leads to some other folder."""
    root, depth = _root_of(source), len(below_root(source))
    above, own = parts_of(path)[:-depth], parts_of(root)
    if is_s3(root):
        return above[:2] == own[:2]  # the same bucket
    # Most machines have a /data or a /tmp, so only a deeper folder shows that the path is this machine's.
    if path.startswith("/") and len(above) > 1 and os.path.isdir(os.path.dirname(path)):
        return True
    if not above or above[-1] in ("..", *own[-1:]):
        return False
    folder, *rest = _split(path)[-depth - 1 :]
    return (
        above[: len(own)] == own
        or os.path.isdir(os.path.join(root, folder))
        or os.path.exists(os.path.join(os.path.dirname(root), folder, *rest))
    )


class _Claim(NamedTuple):
    path: str
    source: Source
    above: Parts  # what the path has in place of the source folder
    place: tuple[Parts, Parts]  # the source folder, and the top folder or drive, which stands for a machine
    agreement: int  # how many folders at the end of `above` are also the source folder's


def outvoted(found: Mapping[str, Sequence[Source]]) -> list[str]:
    """Return the rooted paths that the file's other paths show to be in another folder than their source.

    If the source folder is `day2` and some paths end in it, those that end in `day1` are for other files.
    Two folders that fit one source equally well are an error.
    """
    claims, best = [], dict[tuple[Parts, Parts], int]()
    for path, sources in found.items():
        if len(sources) == 1:
            above, own = parts_of(path)[: -len(below_root(sources[0]))], parts_of(_root_of(sources[0]))
            agreement = sum(
                above[-depth:] == own[-depth:] for depth in range(1, min(len(above), len(own)) + 1)
            )
            claims.append(claim := _Claim(path, sources[0], above, (own, above[:1]), agreement))
            best[claim.place] = max(best.get(claim.place, 0), agreement)
    losers, firsts = [], dict[str, _Claim]()
    for claim in claims:
        if identity(claim.path):
            continue
        if claim.agreement < best[claim.place]:
            losers.append(claim.path)
            continue
        first = firsts.setdefault(claim.source.name, claim)
        two_machines = first.place != claim.place and first.above[-1:] == claim.above[-1:]
        if first.above != claim.above and not two_machines:
            raise UsageError(
                f"{first.path!r} and {claim.path!r} are in different folders, but both could be "
                f"{claim.source.location}. Write {claim.source.name} in the rows that are for it, and "
                "remove the others."
            )
    return losers


def _split(path: str) -> Parts:
    return tuple([part for part in path.replace("\\", "/").split("/") if part not in ("", ".")])


def _root_of(source: Source) -> str:
    return source.location.rsplit("/", len(below_root(source)))[0]
