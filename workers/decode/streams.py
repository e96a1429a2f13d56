"""Choosing which of a file's streams to read."""

import re

import av
from av.container import InputContainer
from av.stream import Disposition

from faceshard.workers.decode.limits import BadSource

_NO_FILM = Disposition.attached_pic | Disposition.timed_thumbnails
_ASIDE = Disposition.comment | Disposition.visual_impaired | Disposition.descriptions
_AUXILIARY_NAME = re.compile(r"\b(depth|disparity|alpha|matte|thumbnails?)\b", re.IGNORECASE)
_DURATION_TAG = re.compile(r"(\d+):(\d+):(\d+\.\d+)")


def cameras(container: InputContainer) -> list[av.VideoStream]:
    """Return the streams that show a scene, with the one to read first.

    That is the default one, or else the largest, as in FFmpeg's own tools. Stills, depth maps and masks
    count only in a file that has nothing else, and covers never do.
    """
    streams = [stream for stream in container.streams.video if not stream.disposition & _NO_FILM]
    if not streams:
        raise BadSource("the file has no video stream")
    streams = [stream for stream in streams if not _is_still(stream)] or streams
    streams = [stream for stream in streams if not _is_auxiliary(stream)] or streams
    return sorted(streams, key=_rank, reverse=True)


def sound_of(video: av.VideoStream) -> av.AudioStream | None:
    """Return the sound that belongs to a video stream: the default track, or else the first."""
    streams = video.container.streams.audio
    decodable = [stream for stream in streams if stream.codec_context is not None]
    if streams and not decodable:
        raise BadSource("there is no decoder for this video's sound; set `audio.mode` to `none`")
    # A broadcast lists its programmes one after another, each with its picture first.
    first = video.index if video.container.format.name == "mpegts" else 0
    return min(
        decodable,
        key=lambda each: (
            each.index < first,
            not each.disposition & Disposition.default,
            bool(each.disposition & _ASIDE),
        ),
        default=None,
    )


def _rank(stream: av.VideoStream) -> tuple[bool, bool, int]:
    pixels = stream.codec_context.width * stream.codec_context.height if stream.codec_context else 0
    return pixels > 0, bool(stream.disposition & Disposition.default), pixels


def _is_still(stream: av.VideoStream) -> bool:
    """Return whether a stream has one picture, or none, as when a broadcast only announces it."""
    if stream.codec_context is not None and not stream.codec_context.width:
        return True
    if tag := _DURATION_TAG.match(stream.metadata.get("DURATION", "")):  # Matroska counts no frames
        seconds = int(tag[1]) * 3600 + int(tag[2]) * 60 + float(tag[3])
        return seconds * (stream.average_rate or 25) < 1.5
    return stream.frames == 1


def _is_auxiliary(stream: av.VideoStream) -> bool:
    pixels = stream.codec_context and stream.codec_context.format
    name = " ".join(stream.metadata.get(key, "") for key in ("title", "name", "handler_name"))
    is_grey = bool(pixels and pixels.name.startswith("gray"))
    return is_grey or bool(stream.disposition & Disposition.dependent or _AUXILIARY_NAME.search(name))
