"""Where a dataset's videos, people and photos lie among the sources, and how their frames are numbered."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from faceshard.errors import UsageError
from faceshard.pipeline.labels.collect import Labels
from faceshard.pipeline.labels.merge import Part
from faceshard.pipeline.labels.sources import SIDED, only
from faceshard.pipeline.labels.values import Values
from faceshard.pipeline.tabular.sheet import Sheet, matches
from faceshard.workers.decode.source import Source

PICTURE = r"[^,;|\t]*\.(jpe?g|png|bmp|tiff?|webp)"

_OPPOSITE = {"left": "right", "right": "left"}
# Aff-Wild2's pairs with a bare name. The other half may be in a task or a split that the user did not give.
_SECOND_PEOPLE = {"10-60-1280x720_right", "video59_right", "video2_left"}


def moving(labels: Labels, *names: str) -> Source | None:
    """The one video or sequence of any of these names."""
    found = [each for name in names for each in labels.matcher.all(name) if each.kind != "photo"]
    # A stray `00001 copy.jpg` makes a second sequence of a folder, beside the one of plain numbers.
    plain = {each.location for each in found if each.name.endswith("/#")}
    found = [each for each in found if each.location not in plain or each.name.endswith("/#")]
    return only(names[0], found)


def refuse_loose_pictures(labels: Labels, name: str) -> None:
    if photo := labels.matcher.photo_in(name):
        raise UsageError(
            f"{photo.location} is one frame of {name}, but was listed as a photo. Set decode.sequences=true."
        )


def refuse_sequences(labels: Labels) -> None:
    for source in labels.matcher.sources.values():
        if source.kind == "sequence":
            raise UsageError(
                f"These labels are for photos, but {source.location} was listed as the frames of a video. "
                "Set decode.sequences=false."
            )


def frames_in(labels: Labels, source: Source | None, numbers: NDArray[np.int64]) -> NDArray[np.int64]:
    """The source's own frames, for labels that count from 1."""
    first = 0
    if source and source.members:
        if labels.recipe.first_frame is None and source.members[0][0] == 0:
            raise UsageError(
                f"{source.location} has a picture numbered 0, but the labels count from 1. Set "
                "labels.first_frame=0 if that picture is the first frame, or else labels.first_frame=1."
            )
        first = 1 if labels.recipe.first_frame is None else labels.recipe.first_frame
    return numbers - 1 + first + labels.recipe.frame_offset


def frame_keys(name: str, numbers: NDArray[np.int64], digits: int = 5, end: str = ".jpg") -> pa.Array:
    padded = pc.utf8_lpad(pa.array(numbers).cast(pa.string()), digits, "0")
    return pc.binary_join_element_wise(f"{name}/", padded, end, "")


def _person(
    labels: Labels, name: str, others: Collection[str], *, crops: bool
) -> tuple[Source | None, str | None]:
    """With `crops`, a folder of pictures shows one person. Otherwise it may hold a video's whole frames."""
    source = moving(labels, name)
    if sided := SIDED.fullmatch(name):
        if source:
            return source, None
        source = moving(labels, sided[1])
        return None if source and source.members and crops else source, sided[2].lower()
    seconds = [
        side
        for side in _OPPOSITE
        if (second := f"{name.lower()}_{side}") in others or second in _SECOND_PEOPLE
    ]
    if len(seconds) != 1 or (source and source.members and crops) or moving(labels, f"{name}_{seconds[0]}"):
        return source, None
    return source, _OPPOSITE[seconds[0]]


def add_track(
    labels: Labels, name: str, parts: Sequence[Part], others: Collection[str], *, named: bool = False
) -> Source | None:
    """One person's labels in ABAW's terms: frames from 1, and `_left` or `_right` after a video's name.

    Args:
        others: every track's name, in lower case.
        named: the numbers are those of the pictures' own files.
    """
    source, person = _person(labels, name, others, crops=named or labels.ready_made)
    if not source:
        refuse_loose_pictures(labels, name)
    numbers, values = labels.repeats.merge(parts, lambda number: f"{name}/{number:05d}.jpg")
    frames = (
        numbers if named and not (source and source.kind == "video") else frames_in(labels, source, numbers)
    )
    # `video45_1` and `video45_2` are parts of one recording.
    subject = re.sub(r"(?<=.)(_\d{1,2})?(_left|_right)?$", "", name, count=1, flags=re.IGNORECASE)
    keys = frame_keys(name, numbers)
    labels.add(keys, values, source=source and source.name, frame=frames, person=person, subject=subject)
    return source


def listed_tracks(files: Sequence[tuple[Sheet, Values]]) -> dict[str, list[Part]]:
    """The rows of files that start each with `video/00001.jpg`, by video."""
    tracks: dict[str, list[Part]] = {}
    spellings: dict[str, str] = {}
    pattern = r"(?:.*[/\\])?(?P<track>[^/\\]+)[/\\](?P<number>\d{1,15})\.\w+"
    for sheet, values in files:
        sheet.refuse(~matches(sheet.text("image"), pattern), "image", "but it should be like 901/00004.jpg.")
        keys = pc.extract_regex(sheet.text("image"), f"^{pattern}$").combine_chunks()
        names, numbers = (
            keys.field("track").dictionary_encode(),
            keys.field("number").cast(pa.int64()).to_numpy(),
        )
        indices = names.indices.to_numpy()
        groups = np.split(np.argsort(indices, kind="stable"), np.cumsum(np.bincount(indices))[:-1])
        for name, rows in zip(names.dictionary.to_pylist(), groups, strict=False):
            part = Part(sheet.path, sheet.lines[rows], numbers[rows], {n: v[rows] for n, v in values.items()})
            tracks.setdefault(spellings.setdefault(name.lower(), name), []).append(part)
    return tracks
