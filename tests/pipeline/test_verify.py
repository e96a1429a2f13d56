import hashlib
import json
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from faceshard.pipeline import build as building
from faceshard.pipeline.versions import verify
from faceshard.workers.storage.local import LocalStore
from tests.helpers import build, cli, flip_a_bit, globbed, last_run, rows, writable


def shorten(path):
    os.truncate(writable(path), 100)


def replace(path):
    data = path.read_bytes()
    path.unlink()
    path.write_bytes(bytes(len(data)))


@pytest.mark.parametrize("pattern", ["faces/*", "__store/shards/1/*.faces.*", "__store/shards/1/*.ledger.*"])
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (flip_a_bit, "wrong checksum"),
        (replace, "wrong checksum"),
        (shorten, "100 bytes"),
        (os.unlink, "is missing"),
    ],
)
def test_damage_is_named_and_the_next_build_repairs_it(archive, out, pattern, spoil, cause):
    build(archive, out)
    expected, victim = rows(out), min(out.glob(pattern))
    spoil(victim)
    result = cli("verify", out)
    assert result.status == 1
    assert any(victim.name in line and cause in line for line in result.out.splitlines())
    build(archive, out)
    assert last_run(out)["frames_processed"] <= 8  # only the part that was hit
    assert cli("verify", out).status == 0
    assert rows(out) == globbed(out) == expected


@pytest.mark.parametrize("spoil", [replace, shorten, os.unlink])
def test_a_build_notices_a_changed_shard_without_verify(archive, out, spoil):
    build(archive, out)
    expected = rows(out)
    spoil(min(out.glob("__store/shards/1/*.faces.*")))
    build(archive, out)
    assert last_run(out)["changes"] == {"repaired": 1}
    assert rows(out) == globbed(out) == expected


def test_a_damaged_manifest(archive, out):
    build(archive, out)
    (archive / "c.jpg").unlink()
    build(archive, out)
    expected = rows(out)
    shorten(out / "__store/versions/2.json")
    assert "versions/2.json" in cli("verify", out).out
    build(archive, out)
    assert rows(out) == globbed(out) == expected


@pytest.mark.parametrize(
    ("edit", "recount", "cause"),
    [
        (lambda table: pa.concat_tables([table, table]), True, "twice or out of order"),
        (lambda table: table.slice(1), True, "has 7 faces instead of 8"),
        (lambda table: table.slice(1), False, "has 7 rows instead of 8"),
    ],
)
def test_wrong_rows_behind_a_right_checksum(archive, out, edit, recount, cause):
    build(archive / "a.mp4", out)
    path = out / "__store/versions/1.json"
    manifest = json.loads(path.read_text())
    (shard,) = (each for each in manifest["parts"][0]["shards"] if each["table"] == "faces")
    table = edit(pq.read_table(out / shard["key"]))
    pq.write_table(table, writable(out / shard["key"]))
    data = (out / shard["key"]).read_bytes()
    shard.update(bytes=len(data), sha256=hashlib.sha256(data).hexdigest(), rows=len(table) if recount else 8)
    path.write_text(json.dumps(manifest))
    assert cause in cli("verify", out).out
    build(archive / "a.mp4", out)
    assert len(rows(out)["faces"]) == 8


def once_before(monkeypatch, owner, name, action):
    """Run `action` just before the first call of a function."""
    real = getattr(owner, name)

    def first(*arguments):
        monkeypatch.setattr(owner, name, real)
        action()
        return real(*arguments)

    monkeypatch.setattr(owner, name, first)


def test_damage_found_while_a_build_runs_outlasts_its_commit(archive, out, monkeypatch):
    build(archive / "a.mp4", out)
    expected = rows(out)["faces"]

    def rot_and_verify():
        flip_a_bit(min(out.glob("__store/shards/1/*.faces.*")))
        assert cli("verify", out).status == 1

    once_before(monkeypatch, building, "commit", rot_and_verify)
    build([archive / "a.mp4", archive / "c.jpg"], out)
    build([archive / "a.mp4", archive / "c.jpg"], out)
    assert last_run(out)["changes"] == {"repaired": 1}
    assert [row for row in rows(out)["faces"] if row["source"] == "a.mp4"] == expected
    assert cli("verify", out).status == 0

    cli("vacuum", out, "--keep", 1, "--older-than", 0)
    build([archive / "a.mp4", archive / "c.jpg"], out)
    assert not list(out.glob("__store/damaged/*"))


def test_half_published_folders_are_no_damage_while_their_build_runs(archive, out, monkeypatch):
    build(archive, out)
    results, real = [], LocalStore.publish

    def publish(store, copies):
        results.extend([cli("verify", out)] if copies else [])
        real(store, copies)

    monkeypatch.setattr(LocalStore, "publish", publish)
    build(archive, out, "--set", "faces.size=48")
    assert [(each.status, "were not checked" in each.out) for each in results] == [(0, True)]
    assert cli("verify", out).out == "Version 2 is sound.\n"


@pytest.mark.parametrize("moment", ["has_checksum", "_key_problems", "_folder_problems"])
def test_a_commit_and_a_vacuum_in_the_middle_of_verify_are_no_damage(archive, out, monkeypatch, moment):
    def move_on():
        build(archive, out, "--set", "faces.size=48")
        cli("vacuum", out, "--keep", 1, "--older-than", 0)

    build(archive, out)
    once_before(monkeypatch, verify, moment, move_on)
    assert cli("verify", out)[:2] == (0, "Version 2 is sound.\n")
    assert not list(out.glob("__store/damaged/*"))


def test_each_shard_is_hashed_once(archive, out, monkeypatch):
    build(archive, out)
    hashed, real = [], verify.has_checksum
    monkeypatch.setattr(verify, "has_checksum", lambda *given: hashed.append(given[1]) or real(*given))
    assert cli("verify", out).status == 0
    assert sorted(out / key for key in hashed) == sorted(out.glob("__store/shards/*/*"))


def test_no_shard_can_be_written_under_either_name(archive, out):
    def modes():
        return {path.stat().st_mode & 0o222 for path in (*out.rglob("*.parquet"), *out.rglob("*.shard"))}

    build(archive, out)
    assert modes() == {0}
    for path in out.rglob("*.shard"):  # as 0.2.0 left them
        writable(path)
    assert "up to date" in build(archive, out).out
    assert modes() == {0}
    assert cli("forget", out, "c.jpg").status == 0
    assert modes() == {0}


def test_litter_from_macos_is_no_damage(archive, out):
    out.mkdir()
    (out / "._.DS_Store").touch()
    build(archive, out)
    for path in list(out.rglob("*")):
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\x16\7" + bytes(78))
    assert cli("verify", out).status == 0
    assert "up to date" in build(archive, out).out
