import os

import pytest

from faceshard.errors import UsageError
from faceshard.pipeline.sources.discover import discover


def make(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)


def names(*paths, sequences=False):
    return list(discover([str(path) for path in paths], sequences=sequences).sources)


def test_media_in_any_letter_case_is_found_and_the_rest_counted(tmp_path):
    media = ["A.MP4", "b.MoV", "c.JPEG", "d/e/f.webp", "g.HEIC", "h.MTS"]
    make(
        tmp_path,
        *media,
        "notes.txt",
        "._A.MP4",
        ".DS_Store",
        "Thumbs.db",
        "mp4",
        "__MACOSX/b.mov",
        ".trash/x.mp4",
    )
    os.mkfifo(tmp_path / "pipe.mp4")
    found = discover([str(tmp_path)], sequences=False)
    assert (list(found.sources), found.skipped) == (media, 8)


def test_links_are_followed_and_loops_end(tmp_path):
    make(tmp_path, "root/a.mp4", "disk/b.mp4", "disk/c.mp4", "beside.mp4")
    for link, target in {
        "folder": "../disk",
        "c.mp4": "../disk/c.mp4",
        "loop": ".",
        "up": "..",
        "self": "self",
    }.items():
        (tmp_path / "root" / link).symlink_to(target)
    (tmp_path / "disk/back").symlink_to(tmp_path / "root")
    assert names(tmp_path / "root") == ["a.mp4", "c.mp4", "folder/b.mp4", "folder/c.mp4"]


def test_two_files_may_not_share_a_name(tmp_path):
    make(tmp_path, "train/1.mp4", "val/1.mp4")
    with pytest.raises(UsageError, match=r"train/1.mp4 and .*val/1.mp4 would both be the source '1.mp4'"):
        names(tmp_path / "train", tmp_path / "val")


def test_a_file_given_twice_is_one_source(tmp_path):
    make(tmp_path, "1.mp4", "sub/2.mp4")
    assert names(tmp_path, tmp_path / "1.mp4", tmp_path, tmp_path / "sub", tmp_path / "sub/2.mp4") == [
        "1.mp4",
        "sub/2.mp4",
    ]
    assert names(tmp_path / "sub", tmp_path) == ["1.mp4", "sub/2.mp4"]


def test_a_dataset_inside_its_source_folder_is_not_input(tmp_path):
    make(tmp_path, "a.mp4", "dataset/__store/lock", "dataset/preview.jpg")
    assert names(tmp_path) == ["a.mp4"]


def test_each_pattern_of_numbered_pictures_is_a_sequence(tmp_path):
    make(tmp_path, "one/S1_010.jpg", "one/S1_9.JPG", "two/left_1.png", "two/right_1.png", "two/clip2.mp4")
    found = discover([str(tmp_path)], sequences=True).sources
    assert list(found) == ["one", "two/clip2.mp4", "two/left_#", "two/right_#"]
    assert found["one"].members == ((9, "S1_9.JPG"), (10, "S1_010.jpg"))
