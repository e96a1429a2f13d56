"""What one source may ask of an actor. Each limit is above what cameras and crowds produce."""

MAX_VIDEO_PIXELS = 8192 * 8192
MAX_PHOTO_PIXELS = 16384 * 16384
MAX_FACES_PER_FRAME = 2000
MAX_CLIP_SECONDS = 36_000  # with sound, this is 1.2 GB of WAV, and a Parquet value holds at most 2 GB


class BadSource(Exception):
    """A source cannot be used, and trying again would not help. The message is the cause."""


def check_pixels(width: int, height: int, limit: int, where: str = "a frame") -> None:
    if width * height > limit:
        raise BadSource(f"{width}x{height} is past the limit of {limit:,} pixels {where}")


def check_face_count(count: int) -> None:
    if count > MAX_FACES_PER_FRAME:
        raise BadSource(f"{count:,} faces in one frame is past the limit of {MAX_FACES_PER_FRAME:,}")
