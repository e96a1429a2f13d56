"""The reference set: videos whose duplicates stay out of the dataset, such as a benchmark's test videos."""

import hashlib
import io
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from faceshard import layout
from faceshard.errors import UsageError
from pipeline.dedup.model import SHA256
from pipeline.discover import discover
from schemas.sections.dedup import DedupRecipe
from workers.source import Source
from workers.store.base import Store, StoreError
from workers.store.shards import writing

Embed = Callable[[Sequence[Source]], Mapping[str, NDArray[np.float32]]]
"""Features by `Source.location`, without those that cannot be read."""

_FOLDER = f"{layout.STORE}/references"
_VIDEOS_A_FILE = 2048  # the most work that a crash loses
_DAMAGE = (BadZipFile, EOFError, KeyError, ValueError)


@dataclass(frozen=True)
class References:
    """Attributes:
    names: of the videos that have features, by mark.
    files: the keys under which the store holds those.
    unreadable: the locations of the rest. Their duplicates are not found.
    """

    names: Mapping[str, str] = field(default_factory=dict)
    files: Sequence[str] = ()
    unreadable: Sequence[str] = ()

    @property
    def digest(self) -> str:
        """Equal to `reference_digest` as long as every listed video has its features."""
        return _digest(self.names)

    def blocks(self, store: Store) -> Iterator[tuple[list[str], NDArray[np.float32]]]:
        """Names, and their features."""
        for key in self.files:
            try:
                with np.load(io.BytesIO(store.read(key))) as stored:
                    marks, features = stored["marks"].tolist(), stored["features"]
            except _DAMAGE as error:
                raise StoreError(f"{store.location}/{key} is damaged. Delete it and build again.") from error
            wanted = [row for row, mark in enumerate(marks) if mark in self.names]
            yield [self.names[marks[row]] for row in wanted], features[wanted]


def reference_digest(paths: Sequence[str], recipe: DedupRecipe) -> str:
    """From a listing alone."""
    return _digest({mark: video.name for path in paths for mark, video in _listed(path, recipe).items()})


def reference_features(paths: Sequence[str], store: Store, recipe: DedupRecipe, embed: Embed) -> References:
    """Embeds and stores what the store lacks. The caller holds the lock."""
    if not paths:
        return References()
    listings = {path: _listed(path, recipe) for path in paths}
    videos = {mark: video for listing in listings.values() for mark, video in listing.items()}
    files = {key: _marks_in(store, key) & videos.keys() for key in store.list(_FOLDER)}
    stored = set[str]().union(*files.values())
    missing = sorted(videos.keys() - stored, key=lambda mark: videos[mark].location)
    for start in range(0, len(missing), _VIDEOS_A_FILE):
        marks = missing[start : start + _VIDEOS_A_FILE]
        found = embed([videos[mark] for mark in marks])
        if marks := [mark for mark in marks if videos[mark].location in found]:
            files[_write(store, marks, [found[videos[mark].location] for mark in marks])] = set(marks)

    names = {mark: videos[mark].name for marks in files.values() for mark in marks}
    for path, listing in listings.items():
        if names.keys().isdisjoint(listing):
            raise UsageError(f"dedup.reference {path}: none of its {len(listing):,} videos can be read.")
    store.delete([key for key, marks in files.items() if not marks])
    unreadable = sorted(video.location for mark, video in videos.items() if mark not in names)
    return References(names, [key for key, marks in files.items() if marks], unreadable)


def _listed(path: str, recipe: DedupRecipe) -> dict[str, Source]:
    """By a mark of all that the features depend on. Folders are listed apart, as they may share names."""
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
    return {_hash([each.location, each.size, each.stamp, recipe.frames, SHA256]): each for each in videos}


def _marks_in(store: Store, key: str) -> set[str]:
    try:
        with store.open(key) as file, np.load(file) as stored:
            return set(stored["marks"].tolist())
    except _DAMAGE:
        return set()  # so its videos are embedded again


def _write(store: Store, marks: list[str], features: list[NDArray[np.float32]]) -> str:
    key, data = f"{_FOLDER}/{secrets.token_hex(12)}.npz", io.BytesIO()
    np.savez(data, marks=marks, features=np.array(features, np.float32))
    with writing(store):
        store.write(key, data.getvalue())
    return key


def _digest(names: Mapping[str, str]) -> str:
    return _hash(sorted(names.items()))


def _hash(values: Iterable[object]) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:32]
