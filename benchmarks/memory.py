"""Measure an actor's peak memory and speed beside the usual script's, on quickly moving 1080p video.

faceshard also builds the same video ten times over, end to end.
"""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.motion import FPS, moved, wander, write_long, write_video
from benchmarks.runs import hardware, parser, run_faceshard, run_peer
from benchmarks.speed import decoding_alone
from faceshard.pipeline.demo.portrait import read_portrait

_SIZE, _FRAMES = (1920, 1080), 250
_FACE = np.array([165.0, 100, 365, 330])


def main() -> None:
    given = parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        video, out = Path(scratch, "moving.mp4"), Path(scratch, "dataset")
        write_video(
            video, moved(read_portrait(given.models), wander(_FACE, _SIZE, 400, _FRAMES, 0), _SIZE), _SIZE
        )
        short = run_faceshard([video], out, given.models, "--workers", "1")
        # decord reads ahead without bound, so the long video could fill the machine.
        peer = run_peer({video.name: video}, out, given.models)
        write_long(video, longer := Path(scratch, "longer.mp4"), 10 * _FRAMES / FPS)
        long = run_faceshard([longer], Path(scratch, "long"), given.models, "--workers", "1")
        limit = decoding_alone([video])
    print(f"\n1080p on {hardware()}")
    for name, run in (("The peer", peer), ("faceshard", short), ("faceshard", long)):
        seconds = run.busy / run.frames
        print(f"{name:10}{run.frames:6,} frames{run.memory / 1e6:7,.0f} MB", end=" ")
        print(f"({run.memory / peer.memory:.2f}x){1000 * seconds:6.1f} ms a frame", end=" ")
        print(f"({peer.busy / peer.frames / seconds:.1f}x as fast as the peer)")
    print(f"Ten times the length takes {long.memory / short.memory:.3f}x the memory")
    print(f"Decoding alone: {1000 * limit:.1f} ms a frame")


if __name__ == "__main__":
    main()
