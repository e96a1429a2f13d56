import os

import numpy as np
import pytest

from faceshard.errors import UsageError
from faceshard.pipeline.annotate.duplicates import references
from faceshard.pipeline.annotate.duplicates.references import list_references, reference_features
from faceshard.schemas.sections.dedup import DedupRecipe
from faceshard.workers.clips.signature import Signature
from faceshard.workers.storage.locate import open_store
from faceshard.workers.tasks.messages import Embedded


def signature(number):
    return Signature(number / 8, bytes([number]) * 24 * 24)


class Sets:
    """Two reference folders, whose videos hold the number that their features are filled with."""

    def __init__(self, folder):
        self.folder, self.store, self.embedded = folder, open_store(str(folder / "out")), []
        self.paths = [str(folder / "val"), str(folder / "test")]
        for name, text in {"val/a.mp4": "1", "val/sub/b.avi": "2", "test/a.mp4": "3"}.items():
            self.put(name, text)

    def put(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def embed(self, videos):
        texts = {video.location: (self.folder / video.location).read_text() for video in videos}
        if "crash" in texts.values():
            raise KeyboardInterrupt
        self.embedded += texts.values()
        return {
            place: Embedded(np.full(4, int(text)), signature(int(text)))
            for place, text in texts.items()
            if text.isdigit()
        }

    def run(self, **recipe):
        self.embedded = []
        listings = [list_references(path, DedupRecipe(**recipe)) for path in self.paths]
        with self.store.lock():
            return reference_features(listings, self.store, self.embed)

    def held(self, found):
        numbers = {
            key: int(row[0])
            for keys, rows in found.blocks(self.store)
            for key, row in zip(keys, rows, strict=True)
        }
        assert dict(found.signatures(self.store, {*numbers})) == {
            key: signature(numbers[key]) for key in numbers
        }
        return sorted((found.names[key], number) for key, number in numbers.items())


@pytest.fixture
def sets(tmp_path):
    return Sets(tmp_path)


def test_only_new_and_changed_videos_are_embedded(sets):
    first = sets.run()
    assert sets.held(first) == [("a.mp4", 1), ("a.mp4", 3), ("sub/b.avi", 2)]
    sets.paths.reverse()
    assert (sets.run().digest, sets.embedded) == (first.digest, [])

    sets.put("val/a.mp4", "44")
    sets.put("test/c.mkv", "5")
    (sets.folder / "val/sub/b.avi").unlink()
    with pytest.raises(UsageError, match="val/sub/ held videos and is now empty"):
        sets.run()
    (sets.folder / "val/sub").rename(sets.folder / "val/always_empty")
    second = sets.run()
    assert sorted(sets.embedded) == ["44", "5"]
    assert sets.held(second) == [("a.mp4", 3), ("a.mp4", 44), ("c.mkv", 5)]
    assert second.digest != first.digest

    assert len(sets.run(frames=2).files) == len(sets.store.list("__store/references")) == 1
    assert len(sets.embedded) == 3


def test_a_new_revision_of_the_step_embeds_them_again(sets, monkeypatch):
    sets.run()
    monkeypatch.setattr(references, "signatures", lambda: {"embed": "another"})
    assert len(sets.held(sets.run())) == len(sets.embedded) == 3


def test_an_unreadable_video_is_reported_and_tried_again(sets):
    before = sets.run().digest
    sets.put("val/bad.mp4", "junk")
    for _ in range(2):
        found = sets.run()
        assert (found.unreadable, sets.embedded) == ([str(sets.folder / "val/bad.mp4")], ["junk"])
        assert found.digest == before


def test_a_crash_keeps_what_was_embedded(sets, monkeypatch):
    monkeypatch.setattr(references, "_VIDEOS_A_FILE", 1)
    sets.put("val/z.mp4", "crash")
    with pytest.raises(KeyboardInterrupt):
        sets.run()
    assert len(sets.embedded) == 3
    sets.put("val/z.mp4", "9")
    assert (len(sets.run().names), sets.embedded) == (4, ["9"])


def test_a_cut_file_of_features_is_made_again(sets):
    (key,) = sets.run().files
    os.truncate(sets.folder / "out" / key, 100)
    assert len(sets.held(sets.run())) == len(sets.embedded) == 3


@pytest.mark.parametrize(
    ("name", "message"),
    [(None, "no such file"), ("more/videos.zip", "holds no videos"), ("more/x.mp4", "none of its videos")],
)
def test_a_folder_that_guards_nothing_is_an_error(sets, name, message):
    sets.paths.append(str(sets.folder / "more"))
    if name:
        sets.put(name, "junk")
    with pytest.raises(UsageError, match=f"dedup.reference .*more.* {message}"):
        sets.run()
