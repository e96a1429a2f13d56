"""File systems whose locks are missing, or hold on one machine only."""

import errno
import os
from types import SimpleNamespace

import pytest

from faceshard.pipeline.export.folder import write_folder
from faceshard.workers.storage.base import StoreError
from faceshard.workers.storage.locate import open_store
from tests import media
from tests.helpers import build, cli


def without_locks(monkeypatch, number):
    def flock(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr("fcntl.flock", flock)


def mounted(monkeypatch, mounts):
    listed = [SimpleNamespace(mountpoint=str(path), opts=options) for path, options in mounts]
    monkeypatch.setattr("psutil.disk_partitions", lambda all: listed)


def test_every_command_that_locks_names_the_cause_and_the_remedy(tmp_path, out, monkeypatch):
    photo = media.face_photo(tmp_path / "a.jpg")
    build(photo, out)
    without_locks(monkeypatch, errno.ENOSYS)
    results = [build(photo, place, expect=1) for place in (out, tmp_path / "new")]
    results += [cli("vacuum", out), cli("forget", out, "a.jpg")]
    for result in results:
        assert (result.status, "no working locks" in result.err, "-o flock" in result.err) == (1, True, True)
    assert cli("verify", out).status == 0
    monkeypatch.setenv("FACESHARD_ONE_WRITER", "1")
    assert "up to date" in build(photo, out).out


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_an_export_needs_locks_too(tmp_path, monkeypatch, number):
    without_locks(monkeypatch, number)
    with pytest.raises(StoreError, match=f"Cannot lock {tmp_path}/export: .*{os.strerror(number)}"):
        write_folder(str(tmp_path / "export"), lambda _: {})


@pytest.mark.parametrize("option", ["localflock", "local_lock=flock", "local_lock=all"])
def test_locks_of_one_machine_are_refused(tmp_path, monkeypatch, option):
    (tmp_path / "shared").mkdir()
    (tmp_path / "link").symlink_to("shared")
    good = "rw,flock,local_lock=none"
    mounted(monkeypatch, [("/", good), (tmp_path / "shared", f"rw,{option}"), (tmp_path / "shared/in", good)])
    with pytest.raises(StoreError, match=f"mounted with `{option}`"), open_store(tmp_path / "link/a").lock():
        pass
    for fine in ("shared2/a", "shared/in/a"):
        with open_store(tmp_path / fine).lock():
            assert open_store(tmp_path / fine).is_locked()

    monkeypatch.setenv("FACESHARD_ONE_WRITER", "1")
    store = open_store(tmp_path / "link/a")
    with store.lock(), pytest.raises(StoreError, match="Another run"), store.lock():
        pass
