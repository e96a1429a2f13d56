"""Measure an actor's peak memory beside the usual script's, on a 1080p video and one ten times as long."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.motion import moved, wander, write_video
from benchmarks.runs import hardware, parser, run_faceshard, run_peer
from faceshard.pipeline.demo.portrait import read_portrait

_SIZE, _FRAMES = (1920, 1080), 250
_FACE = np.array([165.0, 100, 365, 330])


def main() -> None:
    given = parser(__doc__).parse_args()
    lines = []
    with tempfile.TemporaryDirectory() as scratch:
        for frames in (_FRAMES, 10 * _FRAMES):
            video, out = Path(scratch, f"{frames}.mp4"), Path(scratch, str(frames))
            write_video(video, moved(read_portrait(), wander(_FACE, _SIZE, 400, frames, 0), _SIZE), _SIZE)
            ours = run_faceshard([video], out, given.models, "--workers", "1")
            line = (
                f"{frames:,} frames: {ours.memory / 1e6:.0f} MB, {1000 * ours.busy / frames:.1f} ms a frame"
            )
            if frames == _FRAMES:  # decord reads ahead without bound, so the long one could fill the machine
                peer = run_peer({video.name: video}, out, given.models)
                line += f"; the peer {peer.memory / 1e6:.0f} MB ({ours.memory / peer.memory:.2f}x)"
                line += f", {1000 * peer.busy / frames:.1f} ms a frame"
            lines.append(line)
    print(f"\n1080p on {hardware()}", *lines, sep="\n")


if __name__ == "__main__":
    main()
