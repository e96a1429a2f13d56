"""`faceshard forget`: deciding what to erase from every version, and recording it so that it stays out.

It is the one command that rewrites history. If it is interrupted, running it again finishes it.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

from faceshard.errors import DatasetError, UsageError
from faceshard.pipeline.versions.appearances import Appearances
from faceshard.pipeline.versions.erase import erase, label_names
from faceshard.pipeline.versions.forgotten import Forgotten, name_digest, person_digest
from faceshard.pipeline.versions.history import History, unread_content
from faceshard.pipeline.versions.person import Sought, gallery_photos, seek, unjudged
from faceshard.store import layout
from faceshard.store.manifest import Manifest, existing_versions, read_manifest
from faceshard.workers.storage.base import Store


class Listing(NamedTuple):
    """What the user is shown before any person is erased."""

    identities: list[str]
    names: list[str]  # the sources that would be erased
    near: list[str]  # their near-duplicates
    # The sources that may show the people too, by the reason. One that has left comes with its last version.
    unjudged: dict[str, list[tuple[str, int | None]]]


class Erased(NamedTuple):
    names: list[str]
    # The other files that stay, each with the last version in which it had that name.
    namesakes: list[tuple[str, int]]
    photos: list[Path]  # what the gallery still has of the people who are now in no source


def forget(
    store: Store,
    typed: Collection[str],
    choose: Callable[[Sequence[str]], Collection[str]],
    *,
    people: Collection[str] = (),
    confirm: Callable[[Listing], None] = lambda listing: None,
    version: int | None = None,
    dry_run: bool = False,
) -> Erased:
    """Erase sources, and those that show `people`, with their identical copies and earlier and later edits.

    Where people are asked for, `confirm` sees what was found, and may raise an error to stop. Then `choose`
    is given the names of any near-duplicates, and returns those to erase as well.
    """
    existing_versions(store, version)
    store.list_biometric()  # so that a dry run refuses whom the lock would
    with nullcontext() if dry_run else store.lock():
        manifests = [read_manifest(store, number) for number in existing_versions(store, version)]
        forgotten = Forgotten.read(store)
        _check_old_versions(store, manifests)
        history = History(store, manifests)
        appearances = Appearances(store, history)
        names = set(map(history.spelling, typed))
        sought = seek(store, people, history, appearances, forgotten)
        contents = history.whole([*_asked_for(names, version, history, forgotten), *sought.contents])
        near = {content: history.last(content).name for content in history.near_duplicates(contents)}
        if people:
            confirm(_listing(history, appearances, sought, {*contents, *forgotten.contents}, near))
        chosen = choose(sorted(set(near.values()))) if near else ()
        contents = history.whole([*contents, *(content for content in near if near[content] in chosen)])

        # A sequence that shows an erased photo goes too, but its other frames may be built again.
        showing = history.entries(history.sequences_showing(contents))
        own = history.entries(contents)
        present = {each.name for each in own if history.is_current(each)}
        in_use = {each.name for each in history.namesakes(contents) if history.is_current(each)}
        forgotten.names |= set(map(name_digest, present | (names - in_use)))
        forgotten.contents |= {each.row.sha256: each.row.size for each in (*own, *showing) if each.row.sha256}
        forgotten.add_spellings({each.name for each in own} | label_names(store, history, own))
        forgotten.add_spellings(filter(forgotten.skips, names))  # 0.2.0 erased sources without them
        forgotten.people |= dict.fromkeys(map(person_digest, sought.identities), manifests[-1].version)

        # This also takes what an interrupted run has recorded and not yet erased.
        gone = history.entries({*contents, *forgotten.contents, *map(unread_content, names - in_use)})
        identities = sought.identities | appearances.only_in(gone)
        if not dry_run:
            forgotten.write(store)
            erase(store, manifests, history, appearances, gone, identities, forgotten, names - in_use)
        staying = history.namesakes({each.content for each in gone})
        return Erased(
            sorted(names | {each.name for each in gone}),
            [(each.name, history.version_of(each)) for each in staying],
            gallery_photos(manifests, identities),
        )


def _listing(
    history: History, appearances: Appearances, sought: Sought, contents: set[str], near: dict[str, str]
) -> Listing:
    going = contents | history.sequences_showing(contents)
    doubts = {
        reason: [(each.name, None if history.is_current(each) else history.version_of(each)) for each in some]
        for reason, some in unjudged(history, appearances, sought, {*going, *near}).items()
    }
    names = sorted({each.name for each in history.entries(going)})
    return Listing(sorted(sought.identities), names, sorted(set(near.values())), doubts)


def _asked_for(names: set[str], version: int | None, history: History, forgotten: Forgotten) -> Iterator[str]:
    for name in names:
        if forgotten.skips(name) and not version:
            continue  # in a second run, another file that once had the name must not take its place
        if entry := history.named(name, version):
            yield entry.content
        elif not (version and forgotten.fit(name)[1]):
            where = f"Version {version} has no" if version else "No version of the dataset has a"
            raise UsageError(f"{where} source {name!r}. Use its name in `sources`.")


def _check_old_versions(store: Store, manifests: list[Manifest]) -> None:
    """Refuse if an old version has lost a shard. A build would not help, as it repairs only the latest."""
    files = store.list(layout.SHARDS)
    live = {part.id for part in manifests[-1].parts}
    for later, manifest in enumerate(reversed(manifests)):
        for shard in (shard for part in manifest.parts if part.id not in live for shard in part.shards):
            if not shard.is_biometric and (shard.key not in files or files[shard.key].size != shard.bytes):
                raise DatasetError(
                    f"Version {manifest.version} of {store.location} has lost {shard.key}. First delete it, "
                    f"and those before it, with `faceshard vacuum --keep {later} --older-than 0`."
                )
