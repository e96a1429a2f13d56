import json
import subprocess
import sys
import tarfile
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pytest

import faceshard
from benchmarks.written import write_dataset
from faceshard.schemas.shape import Shape
from faceshard.schemas.tables import TABLES, Column
from tests.faceshard.made import face
from tests.helpers import ROOT, build, cli


def test_tables(archive, out):
    build(archive, out)
    dataset = faceshard.open(out)
    assert (dataset.version, dataset.tables) == (1, ["sources", "frames", "faces"])
    assert (dataset.sources.count_rows(), dataset.frames.count_rows(), dataset.faces.count_rows()) == (
        4,
        18,
        18,
    )
    assert dataset.recipe["faces"]["size"] == 112
    chosen = dataset.table("faces", ["frame"], filter=pc.field("source") == "a.mp4")
    assert chosen.to_pydict() == {"frame": list(range(8))}
    assert ds.dataset(dataset.files("faces"), format="parquet").count_rows() == 18
    assert ds.dataset(out / "faces").count_rows() == 18


def test_errors_name_the_place_and_the_cause(archive, out):
    for place in (archive, archive / "a.mp4", archive / "nowhere"):
        with pytest.raises(faceshard.DatasetError, match="is not a faceshard dataset"):
            faceshard.open(place)
    build(archive, out)
    with pytest.raises(faceshard.DatasetError, match="has no version 2"):
        faceshard.open(out, 2)
    with pytest.raises(faceshard.DatasetError, match="has no table 'ledger'"):
        faceshard.open(out).table("ledger")


def test_a_newer_format_is_neither_read_nor_written(archive, out):
    build(archive, out)
    manifest = out / "__store/versions/1.json"
    manifest.write_text(manifest.read_text().replace('"format": 2', '"format": 99'))
    with pytest.raises(faceshard.DatasetError, match="Upgrade faceshard"):
        faceshard.open(out)
    assert "Upgrade faceshard" in build(archive, out, expect=1).err


def test_the_reader_loads_nothing_of_the_job():
    heavy = {"ray", "onnxruntime", "av", "cv2", "faceshard.workers"}
    code = f"import faceshard, sys; print(*{heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).strip() == ""


def test_a_newly_declared_column_reaches_the_reader_info_and_the_export(out, tmp_path, monkeypatch):
    types = {"glare": pa.float32(), "gaze": pa.list_(pa.float32(), 2), "day": pa.date32()}
    columns = (*TABLES["faces"].columns, *(Column(*pair, "A new column") for pair in types.items()))
    monkeypatch.setitem(TABLES, "faces", TABLES["faces"]._replace(columns=columns))
    faces = [face("a", 0, glare=0.25), face("a", 1, glare=0.75, gaze=[1, 2], day=date(2020, 3, 4))]
    write_dataset(out, Shape(), [{"faces": faces}], {})
    (sample,) = faceshard.Faces(out, columns=["glare", "gaze"], where=pc.field("glare") > 0.5)
    assert (sample["glare"], sample["gaze"].tolist()) == (0.75, [1, 2])
    assert "glare" in cli("info", out).out
    assert cli("export", out, "--format", "webdataset", "--out", tmp_path / "tars").status == 0
    with tarfile.open(tmp_path / "tars/faces/unsplit-000000.tar") as tar:
        rows = [json.load(tar.extractfile(each)) for each in tar if each.name.endswith(".json")]
    assert [[row[name] for name in types] for row in rows] == [
        [0.25, None, None],
        [0.75, [1, 2], "2020-03-04"],
    ]
