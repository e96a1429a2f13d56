"""A video's sound as 16 kHz mono, on the clock of its frames.

Sound is placed by its timestamps, never by counting samples from the start, so that what is late,
missing or damaged becomes silence and moves nothing else.
"""

from __future__ import annotations

import io
import math
import wave
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, groupby, islice
from typing import Any, BinaryIO

import av
import numpy as np
from numpy.typing import NDArray

from faceshard.workers.decode.audio_clock import Recording, Recordings
from faceshard.workers.decode.ffmpeg import failing_as, seek
from faceshard.workers.decode.limits import MAX_CLIP_SECONDS, BadSource
from faceshard.workers.decode.video import Video

RATE = 16_000
PIECE_SECONDS = 60
_LEAD_SECONDS = 2  # this much is decoded before a span, because a packet depends on those before it
_SEEK_PAST_SECONDS = 30
# Timestamps are rounded, and in some recordings they jitter. Following each one would fill the sound
# with clicks, so they are followed only once they stay this far off for this many packets.
_SLACK_SECONDS, _SLACK_PACKETS = 0.015, 8


@dataclass(frozen=True)
class _Sound:
    """A decoded packet, with its time on the frames' clock."""

    frame: av.AudioFrame
    time: float
    recording: Recording

    @property
    def seconds(self) -> float:
        return self.frame.samples / self.frame.sample_rate

    @property
    def kind(self) -> tuple[object, ...]:
        return self.frame.sample_rate, self.frame.layout.name, self.frame.format.name, self.recording


_Block = tuple[int, NDArray[np.int16]]
"""A block is the number of its first sample, and its samples."""


class Soundtrack:
    """The sound of a video whose first frame has the timestamp `origin_seconds`.

    Nothing else may move `file` while this reads it. Closing the soundtrack leaves the file open.
    """

    def __init__(self, file: BinaryIO, origin_seconds: float) -> None:
        self._file, self._origin = file, origin_seconds
        self._video = Video(file)
        self._has_sound = bool(self._video.container.streams.audio)
        if self._has_sound and self._video.container.format.name == "avi":
            # AVI stores no presentation times, and FFmpeg's guess at them adds the decoder's delay.
            first = next(self._demuxed(self._video.stream), None)
            if first is not None and first.dts is not None:
                self._origin = _seconds(first.dts, first)
        self._recordings: Recordings | None = None
        self._blocks: Iterator[_Block] | None = None
        self._held: deque[_Block] = deque()
        self._start = self._end = 0.0  # the latest span that was cut

    def close(self) -> None:
        self._blocks = None
        self._video.close()

    def cut(self, start_seconds: float, seconds: float) -> bytes | None:
        """Return a WAV of exactly this span, or None if there is no sound. Rising starts are quickest."""
        if not self._has_sound:
            return None
        if seconds > MAX_CLIP_SECONDS:
            raise BadSource(
                f"a clip with sound lasts {seconds:,.0f} s, past the limit of {MAX_CLIP_SECONDS:,} s"
            )
        far = start_seconds > self._end + _SEEK_PAST_SECONDS and self._seeks_exactly
        if self._blocks is None or far or start_seconds < self._start:
            self._blocks = _resampled(_steadied(self._sounds()))
            self._held.clear()
        self._start, self._end = start_seconds, start_seconds + seconds

        first, samples = round(start_seconds * RATE), np.zeros(round(seconds * RATE), "<i2")
        while self._held and self._held[0][0] + len(self._held[0][1]) <= first:
            self._held.popleft()
        while not self._held or self._held[-1][0] < first + len(samples):
            if (block := next(self._blocks, None)) is None:
                break
            if block[0] + len(block[1]) > first:
                self._held.append(block)
        for position, sound in self._held:
            low, high = max(position, first), min(position + len(sound), first + len(samples))
            if low < high:
                samples[low - first : high - first] = sound[low - position : high - position]
        return _wav(samples)

    def pieces(self, end_seconds: float) -> Iterator[tuple[float, bytes]]:
        """Yield the start times and WAVs of pieces that join without a gap up to `end_seconds`."""
        end, step = round(end_seconds * RATE), PIECE_SECONDS * RATE
        for first in range(0, end, step):
            if (piece := self.cut(first / RATE, min(step, end - first) / RATE)) is None:
                return
            yield first / RATE, piece

    @property
    def _seeks_exactly(self) -> bool:
        return self._recordings is None and self._video.seeks_exactly

    def _rewind(self) -> Video:
        """Open the file again, because few formats can seek to their very first packet."""
        self._video.close()
        self._video = Video(self._file)
        return self._video

    def _find_recordings(self) -> None:
        video = self._rewind()
        packets = self._demuxed(video.stream)
        self._recordings = Recordings(self._origin, packets, video.fps, may_leap=video.clock_may_jump)

    def _demuxed(self, stream: av.stream.Stream) -> Iterator[av.Packet[Any]]:
        # The frames end at the same error, and report it. `Packets` explains the IndexError.
        with suppress(av.FFmpegError, IndexError):
            yield from (packet for packet in self._video.container.demux(stream) if packet.size)

    def _packets(self, *, skip: bool) -> Iterator[av.Packet[av.AudioStream]]:
        video = self._rewind()
        streams = [stream for stream in video.container.streams.audio if stream.codec_context is not None]
        if not streams:
            raise BadSource("there is no decoder for this video's sound; set `audio.mode` to `none`")
        stream = next((s for s in streams if s.disposition & av.stream.Disposition.default), streams[0])
        stream.codec_context.thread_count = 1
        stream.discard, video.stream.discard = av.stream.Discard.default, av.stream.Discard.all
        if not skip:
            return self._demuxed(stream)
        wanted = self._origin + self._start - _LEAD_SECONDS
        # Seek by the video stream, because Matroska indexes no other.
        if seek(video.container, int((wanted - _LEAD_SECONDS) / (video.stream.time_base or 1)), video.stream):
            packets = self._demuxed(stream)
            first = next(packets, None)
            if first is not None and _seconds(first.pts, first) <= wanted:
                return chain([first], packets)
        return self._packets(skip=False)

    def _sounds(self) -> Iterator[_Sound]:
        """Decode the sound, passing over the packets that lie well before the latest span."""
        if self._recordings is None and self._video.clock_may_jump:
            self._find_recordings()
        recording, last, time = Recording(self._origin), -math.inf, -self._origin
        decoder = None
        for packet in self._packets(skip=self._seeks_exactly and self._start > _SEEK_PAST_SECONDS):
            stamp = _seconds(packet.pts, packet)
            if self._recordings is None and stamp < last - 1:  # a restart, in a format that should have none
                self._find_recordings()
                yield from self._sounds()
                return
            last = stamp
            if self._recordings and packet.pos is not None and packet.pts is not None:
                recording = self._recordings.holding(stamp, packet.pos)
            end = stamp + _seconds(packet.duration or 0, packet) - recording.origin
            if end < self._start - _LEAD_SECONDS:
                continue
            decoder = packet.stream.codec_context
            for frame in _decoded(decoder, packet):
                time = time if frame.pts is None else _seconds(frame.pts, packet) - recording.origin
                yield (sound := _Sound(frame, time, recording))
                time += sound.seconds
        for frame in _decoded(decoder, None) if decoder else ():
            yield (sound := _Sound(frame, time, recording))
            time += sound.seconds


def _seconds(ticks: int | None, packet: av.Packet[Any]) -> float:
    """Convert ticks to seconds. An unknown time becomes NaN, which fails every comparison."""
    return math.nan if ticks is None else ticks * float(packet.time_base or 0)


def _decoded(decoder: av.AudioCodecContext, packet: av.Packet[Any] | None) -> list[av.AudioFrame]:
    try:
        return [frame for frame in decoder.decode(packet) if frame.samples and frame.sample_rate]
    except av.FFmpegError:
        return []


def _steadied(sounds: Iterator[_Sound]) -> Iterator[tuple[_Sound, _Sound]]:
    """Yield a pair for each sound: the first sound of its unbroken run, and the sound itself."""
    ahead = deque(islice(sounds, _SLACK_PACKETS))
    first, due = None, 0.0
    while ahead:
        sound = ahead[0]
        if first is None or sound.kind != first.kind or _stays_off(ahead, due):
            first, due = sound, sound.time
        yield first, sound
        due += sound.seconds
        ahead.popleft()
        ahead.extend(islice(sounds, 1))


def _stays_off(sounds: deque[_Sound], due: float) -> bool:
    side = math.copysign(1, sounds[0].time - due)
    for sound in sounds:
        if side * (sound.time - due) <= _SLACK_SECONDS:
            return False
        due += sound.seconds
    return True


def _resampled(sounds: Iterator[tuple[_Sound, _Sound]]) -> Iterator[_Block]:
    for first, run in groupby(sounds, lambda pair: pair[0]):
        resampler = av.AudioResampler("s16", "mono", RATE, threads=1)
        position = round(first.time * RATE)
        cause = f"its sound ({first.frame.layout.name}) cannot be mixed to mono"
        for frame in chain((sound.frame for _, sound in run), [None]):
            if frame is not None:
                frame.pts = None
            with failing_as(cause):
                results = resampler.resample(frame)
            for result in results:
                samples = result.to_ndarray()[0].astype(np.int16)
                low = round(max(first.recording.start * RATE - position, 0))
                high = round(min(first.recording.end * RATE - position, len(samples)))
                if low < high:
                    yield position + low, samples[low:high]
                position += len(samples)


def _wav(samples: NDArray[np.int16]) -> bytes:
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, RATE, len(samples), "NONE", ""))
        writer.writeframes(samples.tobytes())
    return file.getvalue()
