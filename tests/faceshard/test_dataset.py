import subprocess
import sys

import pyarrow.compute as pc
import pyarrow.dataset as ds
import pytest

import faceshard
from tests.helpers import ROOT, build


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
    code = "import faceshard, sys; print(*{'ray', 'onnxruntime', 'av', 'cv2', 'workers'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).strip() == ""
