"""Decoding packets through changes of their settings, with what PyAV's frames do not carry."""

import re
from dataclasses import dataclass
from typing import cast

import av

from faceshard.workers.decode.demuxer import Demuxer
from faceshard.workers.decode.ffmpeg import Packet
from faceshard.workers.decode.limits import MAX_VIDEO_PIXELS

_ALPHA_BLOCK = (1).to_bytes(8)  # the id with which Matroska's additions to a block begin
_MOST_HELD = 16  # frames; some packets that are marked as keyframes never come out as one
_UNTAGGED = {"colorspace": 2, "color_range": 0, "color_primaries": 2, "color_trc": 2}
# This finds MPEG-2's sequence header, with its size and the rest, and the flags of the group that follows.
_SEQUENCE = re.compile(rb"\0\0\x01\xb3(...)(.*?)\0\0\x01\xb8...(.)", re.DOTALL)
_CLOSED_GROUP = 0x40
# This finds the end of MPEG-4's layer header, which holds the size. Its other groups are always empty.
_LAYER = re.compile(rb"\0\0\x01[\x20-\x2f].*?(.{6})\0\0\x01()()", re.DOTALL)
_HEADERS = {"mpeg1video": _SEQUENCE, "mpeg2video": _SEQUENCE, "mpeg4": _LAYER}

_Settings = tuple[float, dict[str, int]]
"""Settings are a pixel's aspect and the colour tags."""


@dataclass(frozen=True)
class Extras:
    pixel_aspect: float = 1.0  # a pixel's width over its height
    alpha: av.VideoFrame | None = None  # WebM keeps opacity in the brightness of a second picture


class Decoder:
    """Decodes a recording's packets. Each frame that has any `Extras` gets them as its `opaque`."""

    def __init__(self, demuxer: Demuxer) -> None:
        self._context, self._fixed_aspect = demuxer.stream.codec_context, demuxer.fixed_aspect
        self._settings: _Settings | None = None  # of the latest frame
        self._coming: list[tuple[int | None, _Settings]] = []  # of the keyframes held back, by timestamp
        self._sequence: tuple[bytes, ...] | None = None
        self._alpha_context = None
        codec, tags = self._context.codec.canonical_name, demuxer.stream.metadata
        self._header = _HEADERS.get(codec)
        # H.264's decoder keeps the old tags where new settings have none. These formats add none.
        self._keeps_old_tags = codec == "h264" and demuxer.format in ("mpegts", "h264")
        if codec in ("vp8", "vp9") and "1" in (tags.get("alpha_mode"), tags.get("ALPHA_MODE")):
            self._alpha_context = context = cast(av.VideoCodecContext, av.CodecContext.create(codec, "r"))
            context.thread_count, context.options = 1, {"max_pixels": str(MAX_VIDEO_PIXELS)}

    def decode(self, packet: Packet | None) -> list[av.VideoFrame]:
        if packet is not None and packet.is_keyframe:
            frames = self._before_keyframe(packet) + self._context.decode(packet)
            self._coming = [*self._coming[-_MOST_HELD:], (packet.pts, self._latest_settings())]
        else:
            frames = self._context.decode(packet)
        alpha = None if packet is None else self._alpha(packet)
        for frame in frames:
            if (aspect := self._settle(frame)) != 1 or alpha:
                frame.opaque = Extras(aspect, alpha)
        return frames

    def _before_keyframe(self, packet: Packet) -> list[av.VideoFrame]:
        """Prepare for new settings. Return the frame that an MPEG decoder would drop on meeting them."""
        if self._keeps_old_tags:
            for name, value in _UNTAGGED.items():
                setattr(self._context, name, value)
        if not (self._header and (found := self._header.search(memoryview(packet)[:512]))):
            return []
        old, self._sequence = self._sequence, (found[1], found[2])
        # An open group needs the frames before it, and may change everything but the size.
        if old is None or old == self._sequence or (old[0] == found[1] and not found[3][0] & _CLOSED_GROUP):
            return []
        held = self._context.decode(None)
        self._context.flush_buffers()
        return held

    def _settle(self, frame: av.VideoFrame) -> float:
        """Give a frame its own keyframe's colour tags, and return its aspect.

        The decoder knows only its latest settings, while frames from before a change may still be held back.
        """
        if frame.key_frame and self._coming:
            stamps = [stamp for stamp, _ in self._coming]
            place = stamps.index(frame.pts) if frame.pts in stamps else 0
            self._settings, self._coming = self._coming[place][1], self._coming[place + 1 :]
        aspect, tags = self._settings = self._settings or self._latest_settings()
        if self._coming and self._coming[-1][1][1] != tags:
            for name, value in tags.items():
                setattr(frame, name, value)
        return aspect

    def _latest_settings(self) -> _Settings:
        aspect = self._fixed_aspect or float(self._context.sample_aspect_ratio or 1)
        return aspect, {name: getattr(self._context, name) for name in _UNTAGGED}

    def _alpha(self, packet: Packet) -> av.VideoFrame | None:
        if self._alpha_context is None or not packet.has_sidedata("matroska_block_additional"):
            return None
        data = bytes(packet.get_sidedata("matroska_block_additional"))
        if not data.startswith(_ALPHA_BLOCK) or data == _ALPHA_BLOCK:
            return None
        return next(iter(self._alpha_context.decode(av.Packet(data.removeprefix(_ALPHA_BLOCK)))), None)
