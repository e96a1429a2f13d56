"""Photos, and folders of numbered photos read as one video."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import pairwise
from typing import BinaryIO

import cv2
import numpy as np
import pi_heif
from PIL import Image, ImageOps, UnidentifiedImageError

from faceshard.workers.decode.limits import MAX_PHOTO_PIXELS, BadSource, check_pixels
from faceshard.workers.decode.picture import Frame, Picture, Pixels

pi_heif.register_heif_opener(decode_threads=1)
Image.MAX_IMAGE_PIXELS = None  # `check_pixels` guards the size, with a message that names the limit
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "HEIF", "AVIF", "GIF", "JPEG2000", "PPM", "TGA")
_STANDARD_HUFFMAN_COUNTS = bytes.fromhex("100002010303020403050504040000017d")  # ITU-T T.81, table K.5


def read_photo(file: BinaryIO) -> Pixels:
    """Return a photo's upright pixels. The file's content decides its format, and not its extension."""
    Image.init()
    with _pillow_errors():
        image = Image.open(file, formats=_FORMATS)
    with image:
        check_pixels(*image.size, MAX_PHOTO_PIXELS)
        if image.format == "JPEG":
            _check_jpeg(file)
        with _pillow_errors():
            ImageOps.exif_transpose(image, in_place=True)  # this also decodes it
            is_plain = image.mode in ("RGB", "F") or image.mode.startswith("I")
            plain = image if is_plain else image.convert("RGB")
        return _to_bgr(plain)


@contextmanager
def _pillow_errors() -> Iterator[None]:
    """Turn Pillow's errors into `BadSource`. Put only calls to Pillow inside the block.

    Its plug-ins share no base class: damaged bytes raise anything from `struct.error` to `TypeError`.
    """
    try:
        yield
    except UnidentifiedImageError as error:
        raise BadSource("not a readable image") from error
    except Exception as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise  # the machine or the disk is at fault, not the picture
        raise BadSource(f"the image is damaged ({error})") from error


def _check_jpeg(file: BinaryIO) -> None:
    """Refuse the zeros that an unfinished download leaves. libjpeg only warns of them, and paints on."""
    position = file.tell()  # Pillow has read the headers, whose metadata may be padded with zeros
    file.seek(max(position - 700, 0))
    headers, scan = file.read(min(position, 700)), file.read().partition(b"\xff\xd9")[0]
    # Under the standard tables no picture is coded as zeros. Under optimised ones a flat one may be.
    if _STANDARD_HUFFMAN_COUNTS in headers and bytes(1024) in scan:
        raise BadSource("the image is damaged (a stretch of the file is blank)")
    file.seek(position)


def _to_bgr(image: Image.Image) -> Pixels:
    if image.mode == "RGB":
        return np.frombuffer(image.tobytes("raw", "BGR"), np.uint8).reshape(image.height, image.width, 3)
    if image.mode == "F":
        levels = np.nan_to_num(np.asarray(image))
        grey = cv2.convertScaleAbs(levels, alpha=255 if levels.max() <= 1 else 1)
    else:  # Pillow would clip 16-bit grey to white
        grey = (np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8)
    return cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR)


class Photo:
    """A photo, read as a video whose only frame is frame 0."""

    fps = damage = header_frames = None
    expected_frames = 1

    def __init__(self, file: BinaryIO) -> None:
        self._picture = Picture.of(read_photo(file))
        self.size = self._picture.size

    def frames(self) -> Iterator[Frame]:
        yield Frame(0, 0.0, self._picture)


class ImageSequence:
    """Numbered pictures as one video. A frame's number is the one in its name.

    Since names give the numbers, an unreadable picture shifts nothing and is only left out.
    """

    header_frames = None

    def __init__(
        self,
        members: Sequence[tuple[int, str]],
        open_member: Callable[[str], AbstractContextManager[BinaryIO]],
        fps: float,
    ) -> None:
        for (number, name), (following, other) in pairwise(members):
            if number == following:
                raise BadSource(f"{name} and {other} are both frame {number}")
        self._members, self._open_member, self.fps = members, open_member, fps
        self.size = (0, 0)
        self.damage: str | None = None
        self.expected_frames = len(members)

    def frames(self) -> Iterator[Frame]:
        first_number = self._members[0][0]
        unreadable = []
        for number, name in self._members:
            try:
                with self._open_member(name) as file:
                    pixels = read_photo(file)
            except BadSource as error:
                unreadable.append(f"{name}: {error}")
                continue
            if self.size == (0, 0):
                self.size = pixels.shape[1], pixels.shape[0]
            yield Frame(number, (number - first_number) / self.fps, Picture.of(pixels, self.size))
        if count := len(unreadable):
            self.damage = f"{count} of {len(self._members)} pictures are unreadable, first {unreadable[0]}"
        if count == len(self._members):
            raise BadSource(self.damage)
