import hashlib
import json
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.helpers import build, cli, flip_a_bit, globbed, last_run, rows


def shorten(path):
    os.truncate(path, 100)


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
    pq.write_table(table, out / shard["key"])
    data = (out / shard["key"]).read_bytes()
    shard.update(bytes=len(data), sha256=hashlib.sha256(data).hexdigest(), rows=len(table) if recount else 8)
    path.write_text(json.dumps(manifest))
    assert cause in cli("verify", out).out
    build(archive / "a.mp4", out)
    assert len(rows(out)["faces"]) == 8
