from faceshard.pipeline.execute.packing import extract_tasks, longest_first, measure_tasks
from faceshard.workers.decode.source import Source
from faceshard.workers.inference.models import Models
from faceshard.workers.tasks.worker import Worker
from tests import media


def test_a_long_video_in_a_small_file_starts_first(tmp_path):
    media.write_video(tmp_path / "long.mp4", [media.scene((64, 48))] * 200)
    media.write_video(tmp_path / "large.mp4")
    (tmp_path / "bad.mp4").write_bytes(b"no video")
    sources = [
        Source(path.name, str(path), "video", path.stat().st_size, "") for path in sorted(tmp_path.iterdir())
    ]
    lengths = {}
    for task in measure_tasks(sources, 2):
        lengths |= Worker(None, Models()).run(task).lengths
    assert lengths == {"large.mp4": 48, "long.mp4": 200}
    tasks = extract_tasks(sources, [], 2)
    firsts = [longest_first(tasks, known)[0].sources[0].name for known in ({}, lengths)]
    assert firsts == ["large.mp4", "long.mp4"]
    assert measure_tasks(sources * 100, 2) == []
