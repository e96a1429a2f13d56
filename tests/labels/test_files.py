import pytest

from faceshard.pipeline.labels.files import walk


@pytest.mark.parametrize(
    "litter", ["#recycle", "$RECYCLE.BIN", "lost+found", "__MACOSX", "@eaDir", "__store"]
)
def test_deleted_label_files_and_other_litter_are_not_read(tmp_path, litter):
    for folder in (litter, "Train_Set"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "video1.txt").touch()
    assert [folder.name for folder, names in walk(tmp_path) if names] == ["Train_Set"]
