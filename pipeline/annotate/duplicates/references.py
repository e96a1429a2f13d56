"""The reference set: videos whose duplicates stay out of the dataset, such as a benchmark's test videos."""

import hashlib
import io
import secrets
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from faceshard.errors import UsageError
from faceshard.pipeline.models.catalogue import MODELS, RESNET50
from faceshard.pipeline.sources.discover import discover
from faceshard.schemas.sections.dedup import DedupRecipe
from faceshard.schemas.steps import signatures
from faceshard.store import layout
from faceshard.store.location import normalised
from faceshard.workers.clips.signature import Signature
from faceshard.workers.decode.source import Source
from faceshard.workers.shards.writer import writing
from faceshard.workers.storage.base import Store, StoreError
from faceshard.workers.tasks.messages import Embedded

Embed = Callable[[Sequence[Source]], Mapping[str, Embedded]]
"""A function that decodes videos whole. Its result is by `Source.location`, without the unreadable ones."""

# Each file has the arrays `marks` (format 2's name for the video ids), `locations`, `features` and
# `step_seconds`. Each signature's pictures are an array of their own, named by the video id.
_FOLDER = f"{layout.STORE}/references"
_VIDEOS_A_FILE = 512  # a crash loses at most this many videos' work
_DAMAGE = (BadZipFile, EOFError, KeyError, ValueError, zlib.error)


class Listing(NamedTuple):
    """What one of the folders in `dedup.reference` holds."""

    path: str
    videos: dict[str, Source]  # by video id, which is a hash of all that a video's features depend on
    hollow: tuple[str, ...]  # the locations of empty folders and broken links, each with a final slash


@dataclass(frozen=True)
class References:
    """The reference videos, and where the store keeps their features."""

    names: Mapping[str, str] = field(default_factory=dict)  # the videos that have features, by video id
    files: Mapping[str, set[str]] = field(default_factory=dict)  # the ids that each stored file holds, by key
    unreadable: Sequence[str] = ()  # the locations of the other videos, whose duplicates cannot be found

    @property
    def digest(self) -> str:
        """A hash that changes when a readable reference video is added, changed or removed."""
        return _hash(sorted(self.names.items()))

    def blocks(self, store: Store) -> Iterator[tuple[list[str], NDArray[np.float32]]]:
        """Yield the videos' ids and features, one stored file at a time."""
        for key in self.files:
            with _opened(store, key) as stored:
                video_ids, features = stored["marks"].tolist(), stored["features"]
            wanted = [row for row, video_id in enumerate(video_ids) if video_id in self.names]
            yield [video_ids[row] for row in wanted], features[wanted]

    def signatures(self, store: Store, video_ids: set[str]) -> Iterator[tuple[str, Signature]]:
        """Yield the signatures of these videos, and read no others."""
        for key, held in self.files.items():
            if wanted := held & video_ids:
                with _opened(store, key) as stored:
                    steps = dict(zip(stored["marks"].tolist(), stored["step_seconds"].tolist(), strict=True))
                    found = [(each, Signature(steps[each], stored[each].tobytes())) for each in wanted]
                yield from found


def list_references(path: str, recipe: DedupRecipe) -> Listing:
    """List and check one reference folder. Folders are listed apart, because their videos may share names."""
    try:
        found = discover([path], sequences=True)
    except UsageError as error:
        raise UsageError(f"dedup.reference {error}") from None
    for folder, cause in found.blind_spots.items():
        if cause:
            raise UsageError(f"dedup.reference {path}: {folder} cannot be listed: {cause}.")
    videos = [source for source in found.sources.values() if source.kind != "photo"]
    if not videos:
        raise UsageError(f"dedup.reference {path} holds no videos. Is it mounted and unpacked?")
    made_with = recipe.frames, MODELS[RESNET50].sha256, signatures()["embed"]
    by_id = {_hash([each.location, each.size, each.stamp, *made_with]): each for each in videos}
    return Listing(path, by_id, tuple(f"{normalised(path)}/{folder}" for folder in found.blind_spots))


def reference_features(listings: Sequence[Listing], store: Store, embed: Embed) -> References:
    """Compute and store the features that the store lacks, and return them all. The caller holds the lock."""
    if not listings:
        return References()
    videos = {video_id: video for listing in listings for video_id, video in listing.videos.items()}
    held = {key: _locations_in(store, key) for key in store.list(_FOLDER)}
    hollow = tuple(folder for listing in listings for folder in listing.hollow)
    for lost in (each for some in held.values() for each in some.values() if each.startswith(hollow)):
        raise UsageError(
            f"dedup.reference: {next(filter(lost.startswith, hollow))} held videos and is now empty. "
            "Mount it again, or remove it if its duplicates may enter the dataset."
        )

    files = {key: locations.keys() & videos.keys() for key, locations in held.items()}
    stored = set[str]().union(*files.values())
    missing = sorted(videos.keys() - stored, key=lambda video_id: videos[video_id].location)
    for start in range(0, len(missing), _VIDEOS_A_FILE):
        video_ids = missing[start : start + _VIDEOS_A_FILE]
        found = embed([videos[video_id] for video_id in video_ids])
        if read := {
            video_id: videos[video_id].location
            for video_id in video_ids
            if videos[video_id].location in found
        }:
            files[_write(store, read, found)] = set(read)

    names = {video_id: videos[video_id].name for video_ids in files.values() for video_id in video_ids}
    for listing in listings:
        if names.keys().isdisjoint(listing.videos):
            raise UsageError(f"dedup.reference {listing.path}: none of its videos can be read.")
    store.delete([key for key, video_ids in files.items() if not video_ids])
    unreadable = sorted(video.location for video_id, video in videos.items() if video_id not in names)
    return References(names, {key: video_ids for key, video_ids in files.items() if video_ids}, unreadable)


@contextmanager
def _opened(store: Store, key: str) -> Iterator[Any]:
    try:
        with store.open(key) as file, np.load(file) as stored:
            yield stored
    except _DAMAGE as error:
        raise StoreError(f"{store.location}/{key} is damaged. Delete it and build again.") from error


def _locations_in(store: Store, key: str) -> dict[str, str]:
    try:
        with store.open(key) as file, np.load(file) as stored:
            return dict(zip(stored["marks"].tolist(), stored["locations"].tolist(), strict=True))
    except _DAMAGE:
        return {}  # the file's videos will be embedded again


def _write(store: Store, locations: dict[str, str], found: Mapping[str, Embedded]) -> str:
    key, data = f"{_FOLDER}/{secrets.token_hex(12)}.npz", io.BytesIO()
    videos = {video_id: found[location] for video_id, location in locations.items()}
    arrays: dict[str, Any] = {video_id: video.signature.array() for video_id, video in videos.items()}
    arrays["features"] = np.array([video.features for video in videos.values()], np.float32)
    arrays["step_seconds"] = [video.signature.step_seconds for video in videos.values()]
    np.savez_compressed(data, marks=[*locations], locations=[*locations.values()], **arrays)
    with writing(store):
        store.write(key, data.getvalue())
    return key


def _hash(values: Iterable[object]) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:32]
