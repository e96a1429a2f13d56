"""Finding the source that a name in a label file means."""

import functools
import re
import unicodedata
from collections.abc import Iterable, Mapping

from faceshard.errors import UsageError
from faceshard.pipeline.sources.listing import KINDS
from faceshard.workers.decode.source import Source

SIDED = re.compile(r"(.+)_(left|right)", re.IGNORECASE)


def _folded(name: str) -> str:
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", name).casefold()


def parts_of(name: str) -> list[str]:
    """Split a Windows or POSIX path into its folders and file, in lower case."""
    return [part for part in _folded(name).replace("\\", "/").split("/") if part not in ("", ".")]


def stem_of(file: str) -> str:
    """Remove the extension if it is that of a video or photo. The dot in `take.2` is part of the name."""
    stem, _, extension = file.rpartition(".")
    return stem if stem and extension.lower() in KINDS else file


class Matcher:
    """Finds sources by the end of their location, so it does not matter which folder was given as the root.

    Letter case and the extension are ignored, except to tell apart sources that are otherwise alike.
    """

    def __init__(self, sources: Mapping[str, Source]) -> None:
        self.sources = sources
        self._by_folder: dict[str, dict[str, list[Source]]] = {}

    @functools.cached_property
    def _by_end(self) -> dict[str, list[Source]]:
        ends: dict[str, list[Source]] = {}
        for source in self.sources.values():
            ends.setdefault(stem_of(_folded(source.location.rpartition("/")[2])), []).append(source)
        return ends

    def all(self, name: str) -> list[Source]:
        """Return every source that `name` may mean."""
        if "#" in name and name in self.sources:  # one of a folder's several sequences
            return [self.sources[name]]
        *folders, file = parts_of(name) or [""]
        stem = stem_of(file)
        found = self._by_end.get(stem, [])
        if not folders or not found:
            return found
        if len(found) > 8:  # many folders may each hold a 00001.jpg, so look only at those that can fit
            near = self._folders_of(stem)
            found = near.get(folders[-1], []) + near.get("", [])
        below = [each for each in found if parts_of(each.location)[-len(folders) - 1 : -1] == folders]
        if below or not (name.startswith(("/", "\\", "..")) or ":" in folders[0]):
            return below
        # This is a path from another machine, so only what lies below the source folder has to agree.
        ends = {each: parts_of(each.name)[:-1] for each in found}
        fitting = [each for each, end in ends.items() if not end or folders[-len(end) :] == end]
        return [each for each in fitting if len(ends[each]) == max(len(ends[other]) for other in fitting)]

    def _folders_of(self, stem: str) -> dict[str, list[Source]]:
        """Group the sources with this file name by folder. Those in the root are also listed under ""."""
        if stem not in self._by_folder:
            near = self._by_folder[stem] = {}
            for source in self._by_end[stem]:
                near.setdefault(["", *parts_of(source.location)][-2], []).append(source)
                if "/" not in source.name:
                    near.setdefault("", []).append(source)
        return self._by_folder[stem]

    def one(self, name: str) -> Source | None:
        """Return the only source that `name` can mean, or None. Several are an error."""
        return self.sources.get(name) or only(name, self.all(name))

    def names(self, names: Iterable[str]) -> list[str | None]:
        """Return the name of the source that each of these means, or None where there is none."""
        return [source.name if source else None for source in map(self.one, names)]

    def video(self, *names: str) -> Source | None:
        """Return the only video or sequence of pictures that has any of these names, or None."""
        found = [each for name in names for each in self.all(name) if each.kind != "photo"]
        # A stray `00001 copy.jpg` gives its folder a second sequence. The one of plain numbers is meant.
        plain = {each.location for each in found if each.name.endswith("/#")}
        return only(
            names[0], [each for each in found if each.location not in plain or each.name.endswith("/#")]
        )

    def refuse_sequences(self) -> None:
        """Stop if numbered photos were taken for the frames of a video. Datasets of photos call this."""
        for source in self.sources.values():
            if source.kind == "sequence":
                raise UsageError(
                    f"These labels are for photos, but {source.location} was listed as the frames of a "
                    "video. Set decode.sequences=false."
                )

    def refuse_loose_pictures(self, name: str) -> None:
        """Stop if a video was not found because its folder of frames was taken for separate photos."""
        *above, last = parts_of(name) or [""]
        for photo in self._photo_folders.get(last, []):
            if parts_of(photo.location)[-len(above) - 2 : -2] == above:
                raise UsageError(
                    f"{photo.location} is one frame of {name}, but was listed as a photo. "
                    "Set decode.sequences=true."
                )

    @functools.cached_property
    def _photo_folders(self) -> dict[str, list[Source]]:
        """One photo from each folder that has any, by the folder's name."""
        photos = {
            each.location.rpartition("/")[0]: each for each in self.sources.values() if each.kind == "photo"
        }
        folders: dict[str, list[Source]] = {}
        for folder, photo in photos.items():
            folders.setdefault(["", *parts_of(folder)][-1], []).append(photo)
        return folders


def only(name: str, found: list[Source]) -> Source | None:
    """Return the source that fits `name` most exactly, or None if there is none. A tie is an error."""
    if len(found) > 1:
        path = name.replace("\\", "/").removeprefix("./")
        found = list(dict.fromkeys(found))
        for closer in (
            lambda source: source.name == path,
            lambda source: f"/{source.location}".endswith(f"/{path}"),
            lambda source: parts_of(source.location)[-1] == parts_of(path)[-1],
        ):
            found = [source for source in found if closer(source)] or found
    if len(found) > 1:
        shown = [each.name if found[0].location == found[1].location else each.location for each in found[:2]]
        raise UsageError(
            f"{name!r} may mean {shown[0]} or {shown[1]}. "
            "Give a source folder that holds only one of them, or more of the path in the label file."
        )
    return found[0] if found else None
