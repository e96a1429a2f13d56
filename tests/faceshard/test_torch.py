import itertools
import multiprocessing
import sys

import pytest
import torch
from torch.utils.data import DataLoader

from benchmarks.written import write_dataset
from faceshard import Clips, Faces, Sequences
from faceshard.schemas.shape import Shape
from faceshard.torch import Loader
from tests.end_to_end.test_s3 import place, port  # noqa: F401
from tests.faceshard.made import SIDE, clip, numbered, picture, same

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("faces"), 601)


def frames(batches):
    """Checks every picture on the way."""
    found = []
    for batch in batches:
        numbers = batch["frame"].tolist()
        assert all(same(image, picture(n)) for image, n in zip(batch["image"], numbers, strict=True))
        found += numbers
    return found


def test_workers_give_every_row_once_and_resume_with_another_count(dataset):
    options = {"batch_size": 32, "buffer": 128}
    loader = Loader(Faces(dataset), num_workers=2, persistent_workers=True, **options)
    first, second = frames(loader), frames(loader)
    assert sorted(first) == sorted(second) == list(range(601))
    assert first != second
    loader.set_epoch(0)
    done = frames(itertools.islice(loader, 5))
    for workers in (0, 3):
        resumed = Loader(Faces(dataset), num_workers=workers, **options)
        resumed.load_state_dict(loader.state_dict())
        assert done + frames(resumed) == first
    assert frames(loader) == second


def test_a_spawned_worker_reads_the_parents_index(dataset, monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "__spec__", None)
    monkeypatch.delattr(sys.modules["__main__"], "__file__", raising=False)  # or it would import pytest
    loader = Loader(Faces(dataset), 301, balance="dataset", num_workers=1, multiprocessing_context="spawn")
    assert sorted(frames(loader)) == list(range(601))


def test_an_ordinary_data_loader_takes_them(dataset):
    assert sorted(frames(DataLoader(Faces(dataset), 50, shuffle=True, num_workers=2))) == list(range(601))
    batch = next(iter(DataLoader(Sequences(dataset, length=3), 2)))
    assert (batch["image"].shape, batch["va_mask"].dtype) == ((2, 3, 3, SIDE, SIDE), torch.bool)

    class Pairs(Faces):
        def __getitem__(self, index):
            return super().__getitem__(index)["key"], index

    assert next(iter(DataLoader(Pairs(dataset), 2)))[0] == ("k0", "k1")
    assert next(iter(Loader(Faces(dataset), 2, order="stored", transform=lambda b: b["key"]))) == ["k0", "k1"]


def rank_of_two(rank, dataset, meeting, results):
    torch.distributed.init_process_group("gloo", f"file://{meeting}", rank=rank, world_size=2)
    seen = torch.zeros(601)
    for batch in Loader(Faces(dataset), 100, num_workers=2):
        new = torch.zeros(601).index_add_(0, batch["frame"], (~batch["padding"]).float())
        torch.distributed.all_reduce(new)  # which would hang if the ranks had different counts of batches
        seen += new
    results.put(seen.tolist())


def test_distributed_ranks_find_their_own_share(dataset, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    ranks = [
        context.Process(target=rank_of_two, args=(n, dataset, tmp_path / "meet", results)) for n in range(2)
    ]
    for rank in ranks:
        rank.start()
    try:
        assert [results.get(timeout=90) for _ in ranks] == [[1] * 601] * 2
    finally:
        for rank in ranks:
            rank.join(10)
            rank.kill()


def test_forked_workers_read_from_s3(place):  # noqa: F811
    numbered(f"{place}/faces", 300)
    write_dataset(f"{place}/clips", Shape(clips=True), [{"clips": [clip(str(n), 3) for n in range(4)]}], {})
    faces = Faces(f"{place}/faces")
    numbered(f"{place}/faces", 7, version=2)
    assert same(faces[0]["image"], picture(0))  # the parent's connections are open when it forks
    for order in ("stream", "random"):
        assert sorted(frames(Loader(faces, 50, order=order, buffer=100, num_workers=2))) == list(range(300))
    assert (same(faces[299]["image"], picture(299)), len(Faces(f"{place}/faces"))) == (True, 7)
    batches = list(Loader(Clips(f"{place}/clips", length=3, crop=None), 2, num_workers=2))
    assert sorted(source for batch in batches for source in batch["source"]) == list("0123")
    assert same(batches[1]["rgb"][0, :, 2], picture(2, 24, 20))
