"""Measure an actor's peak memory in each mode of clips, on a short video and on one ten times as long."""

import subprocess
import sys
import tempfile
from pathlib import Path

import av
import numpy as np

from benchmarks.motion import moved, wander, write_video
from benchmarks.runs import build_command, hardware, latest_record, parser
from faceshard.pipeline.demo.portrait import read_portrait

_SIZE, _FRAMES, _FPS, _RATE = (640, 360), 750, 25, 16_000
_FACE = np.array([165.0, 100, 365, 330])
_MODES = {
    "random": ("clips.mode=random", "faces.enabled=false", "audio.mode=clips"),
    "windows": ("clips.mode=windows", "faces.enabled=false", "audio.mode=source"),
    "faces": ("clips.mode=faces", "faces.smooth=true", "audio.mode=clips"),
}


def repeat_with_sound(video: Path, path: Path, times: int) -> None:
    noise = np.random.default_rng(0).normal(0, 0.1, (1, _RATE // _FPS)).astype(np.float32)
    with av.open(str(video)) as old, av.open(str(path), "w") as new:
        pictures = new.add_stream_from_template(old.streams.video[0])
        sound = new.add_stream("aac", _RATE, layout="mono")
        for turn in range(times):
            old.seek(0)
            for packet in filter(lambda packet: packet.size, old.demux(video=0)):
                shift = round(turn * _FRAMES / _FPS / packet.time_base)
                packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, pictures
                samples = av.AudioFrame.from_ndarray(noise, "fltp", "mono")
                samples.sample_rate = _RATE
                new.mux([packet, *sound.encode(samples)])
        new.mux(sound.encode())


def main() -> None:
    given = parser(__doc__).parse_args()
    peaks: dict[str, list[int]] = {mode: [] for mode in _MODES}
    with tempfile.TemporaryDirectory() as scratch:
        silent = Path(scratch, "silent.mp4")
        write_video(
            silent, moved(read_portrait(given.models), wander(_FACE, _SIZE, 150, _FRAMES, 0), _SIZE), _SIZE
        )
        for times in (1, 10):
            video = Path(scratch, f"{times}.mp4")
            repeat_with_sound(silent, video, times)
            for mode, settings in _MODES.items():
                out, options = Path(scratch, f"{mode}{times}"), [f"--set={each}" for each in settings]
                command = build_command([video], out, given.models, "--workers", "1", *options)
                subprocess.run(command, check=True, stdout=sys.stderr)
                peaks[mode].append(latest_record(out)["actor_memory_bytes"])
    print(f"\n{_SIZE[0]}x{_SIZE[1]} on {hardware()}: {_FRAMES:,} frames, then {10 * _FRAMES:,}")
    for mode, (short, long) in peaks.items():
        print(f"{mode:8}{short / 1e6:6.0f} MB{long / 1e6:6.0f} MB  {long / short:.2f}x")


if __name__ == "__main__":
    main()
