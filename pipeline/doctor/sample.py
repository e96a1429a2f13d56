"""The doctor's sample: a short video that is decoded and searched as in a build."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np

from faceshard.errors import FaceshardError
from faceshard.pipeline.demo.portrait import FACE_CENTRE, drawn_portrait
from faceshard.pipeline.doctor.agreement import Agreement
from faceshard.pipeline.preview.encode import write_video
from faceshard.schemas.recipe import Recipe
from faceshard.workers.decode.ahead import read_ahead
from faceshard.workers.decode.limits import BadSource
from faceshard.workers.decode.media import open_media
from faceshard.workers.decode.picture import Frame, Pixels
from faceshard.workers.decode.source import Source, listed
from faceshard.workers.detect.faces import Faces
from faceshard.workers.inference.models import ModelFiles
from faceshard.workers.inference.runtime import CPU, UNROUNDED_CPU, Provider
from faceshard.workers.people.recogniser import SIDE
from faceshard.workers.track.find import find_faces

_FRAMES, _FPS, _VIEWS = 48, 25, 8
_CODECS = {"h264": "H.264", "hevc": "HEVC", "vp8": "VP8", "vp9": "VP9", "av1": "AV1", "mpeg4": "MPEG-4"}
_LEAST_COSINE, _MOST_DISTANCE = 0.9999, 0.002


def made_up(path: Path) -> Source:
    """Write a video of a drawn face that drifts and turns. It needs no download, so any node can make it."""
    portrait = drawn_portrait()

    def picture(number: int) -> Pixels:
        matrix = cv2.getRotationMatrix2D(FACE_CENTRE, number / 4, 0.6)
        matrix[:, 2] += 2 * number - 80, -50
        return cv2.warpAffine(portrait, matrix, (480, 320))

    write_video(path, ((number / _FPS, picture(number)) for number in range(_FRAMES)), _FPS)
    return Source(path.name, str(path), "video", *listed(str(path)))


@dataclass(frozen=True)
class _Results:
    faces: list[Faces]  # in every frame, found as a build finds them
    alone: list[Faces]  # in a few frames, sent to the detector one by one
    together: list[Faces]  # in the same frames, sent as one batch
    features: np.ndarray | None
    embeddings: np.ndarray | None  # the recogniser's, of a few pictures in a batch and then of each alone
    seconds: float  # spent on `faces`


@dataclass(frozen=True)
class Sample:
    """Checks on one video. Each returns a description of what it saw, or raises the cause of a failure."""

    source: Source
    recipe: Recipe
    has_a_face: bool

    def decodes(self) -> str:
        if missing := [name for codec, name in _CODECS.items() if not _can_decode(codec)]:
            raise FaceshardError(
                f"PyAV's FFmpeg cannot decode {', '.join(missing)}. Install PyAV's own wheel"
            )
        with self._frames() as frames:
            count = sum(1 for _ in frames)
        if self.has_a_face and count != _FRAMES:
            raise FaceshardError(
                f"{self.recipe.decode.decoder} gave {count} of the sample's {_FRAMES} frames"
            )
        return (
            f"{self.recipe.decode.decoder} read {count} frames of {self.source.name}; "
            f"FFmpeg {av.ffmpeg_version_info} decodes {', '.join(_CODECS.values())}"
        )

    def runs_on_the_cpu(self, files: ModelFiles) -> str:
        results = self._run(files, CPU)
        if not files.detector:
            return "the networks run"
        found = sum(len(faces) > 0 for faces in results.faces)
        said = f"the detector found a face in {found} of {len(results.faces)} frames"
        if self.has_a_face and found < len(results.faces) / 2:
            raise FaceshardError(f"{said}, and all have one. Check the model and the detector's settings")
        return said

    def agrees(self, files: ModelFiles, provider: Provider) -> str:
        self._run(files, provider)  # the first batch of each shape is slow
        reference, other = self._run(files, UNROUNDED_CPU), self._run(files, provider)
        lines = {}
        if files.detector:
            against_the_cpu = Agreement.of(zip(reference.faces, other.faces, strict=True))
            in_a_batch = Agreement.of(zip(other.alone, other.together, strict=True))
            if not any(against_the_cpu.counts):
                raise FaceshardError(f"{self.source.name} starts without a face, so nothing can be compared")
            lines[f"against the CPU: {against_the_cpu}"] = against_the_cpu.is_close
            lines[f"batched against alone: {in_a_batch}"] = in_a_batch.is_close
            lines[f"one actor is {self._run(files, CPU).seconds / other.seconds:.1f} times as fast"] = True
        if reference.features is not None and other.features is not None:
            cosine = 1 - np.square(reference.features - other.features).sum() / 2  # 1 if both are blank
            lines[f"ResNet-50's features have a cosine of {cosine:.6f}"] = cosine >= _LEAST_COSINE
        if reference.embeddings is not None and other.embeddings is not None:
            # Strangers' embeddings are close to each other, so a cosine would hide a large error.
            miss = np.linalg.norm(reference.embeddings - other.embeddings, axis=1).max()
            lines[f"the recogniser's embeddings are within {miss:.6f}"] = miss <= _MOST_DISTANCE
        if not all(lines.values()):
            raise FaceshardError("\n".join(["the results differ, so build with --device cpu", *lines]))
        return "\n".join(lines)

    def _run(self, files: ModelFiles, provider: Provider) -> _Results:
        models = files.load(provider)
        detector, embedder, recogniser = models.detector, models.embedder, models.recogniser
        began = time.perf_counter()
        with self._frames() as decoded, read_ahead(decoded, enabled=models.on_device) as frames:
            searched = find_faces(frames, detector, self.recipe.detector) if detector else ()
            faces = [each.faces for each in searched]
        seconds = time.perf_counter() - began
        with self._frames() as frames:
            pictures = [frame.picture for frame in islice(frames, 0, None, _FRAMES // _VIEWS)]
        small = [picture.resized((256, 192)) for picture in pictures]
        crops = [picture.resized((SIDE, SIDE)) for picture in pictures]
        batches = [crops, *([crop] for crop in crops)]
        return _Results(
            faces,
            [detector.detect([pixels], small_faces=True)[0] for pixels in small] if detector else [],
            detector.detect(small, small_faces=True) if detector else [],
            embedder.features([embedder.view(picture) for picture in pictures]) if embedder else None,
            np.vstack([recogniser.embed(batch) for batch in batches]) if recogniser else None,
            seconds,
        )

    @contextmanager
    def _frames(self) -> Iterator[Iterator[Frame]]:
        try:
            with open_media(self.source, self.recipe) as media:
                yield islice(media.frames(), _FRAMES)
        except BadSource as error:
            raise FaceshardError(f"{self.source.name}: {error}") from error


def _can_decode(codec: str) -> bool:
    # FFmpeg's own `av1` decoder needs hardware.
    return bool({"av1": {"libdav1d", "libaom-av1"}}.get(codec, {codec}) & av.codecs_available)
