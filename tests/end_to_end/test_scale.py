"""A small run of the benchmark's crowd, whose people are compared by actors."""

import faceshard
from benchmarks import crowd, scale
from faceshard.pipeline.annotate.people import walk
from faceshard.pipeline.execute.backlog import Backlog
from tests.helpers import build


def test_a_task_lost_in_every_phase_changes_no_row_and_leaves_no_shard(tmp_path, monkeypatch):
    sources, labels, recogniser = tmp_path / "in", tmp_path / "labels.csv", tmp_path / "patches.onnx"
    crowd.write_recogniser(recogniser)
    crowd.write_sources(sources, labels, 60)
    options = [
        "--labels",
        labels,
        *(f"--set={each}" for each in (*scale.SETTINGS, f"people.model={recogniser}")),
    ]
    build(sources, tmp_path / "calm", *options)
    assert 30 < len(faceshard.open(tmp_path / "calm").table("people")) < 60  # many people, of whom some recur

    finish, lost = Backlog.finish, {}

    def lose_the_first(backlog, task, outcome):
        """Its shards and its receipt are written, but the driver never hears of them."""
        if type(task) in lost:
            return finish(backlog, task, outcome)
        lost[type(task)] = task
        return backlog.lose(task, "nodes died under it", 1, with_its_node=True)

    monkeypatch.setattr(Backlog, "finish", lose_the_first)
    monkeypatch.setattr(walk, "_BLOCK", 4)
    monkeypatch.setattr(walk, "_TILE", 8)
    build(sources, tmp_path / "shaken", *options, "--workers", 2)
    assert {kind.__name__ for kind in lost} == {"Extract", "Search", "Annotate", "Repack"}
    assert scale.faults(tmp_path / "shaken", tmp_path / "calm") == []
