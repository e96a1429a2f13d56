"""Measuring how closely the faces found in two runs agree, such as on a GPU and on the CPU."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from faceshard.workers.detect.faces import LANDMARKS, SCORE, Faces, best_pairs, overlaps

# A few faces may differ, since rounding can tip a weak one over a threshold. A broken device moves them all.
_PAIRED_SHARE, _USUAL_PERCENT = 0.98, 95
_MOST_PIXELS, _MOST_SCORE = 0.25, 0.01


@dataclass(frozen=True)
class Agreement:
    """The differences between the faces that two runs found in the same frames."""

    counts: tuple[int, int]  # the faces found in the reference run, and in the other
    pixels: list[float]  # for each pair of faces, the largest difference in a landmark's coordinate
    scores: list[float]  # for each pair of faces, the difference in score

    @classmethod
    def of(cls, frames: Iterable[tuple[Faces, Faces]]) -> "Agreement":
        counts, pixels, scores = np.zeros(2, int), [], []
        for reference, other in frames:
            counts += len(reference), len(other)
            for a, b in best_pairs(overlaps(reference, other), 0.5):
                difference = np.abs(reference[a] - other[b])
                pixels.append(difference[LANDMARKS].max())
                scores.append(difference[SCORE])
        return cls((int(counts[0]), int(counts[1])), pixels, scores)

    @property
    def is_close(self) -> bool:
        pixels, score = self._differences(_USUAL_PERCENT)
        paired = len(self.pixels) >= _PAIRED_SHARE * max(self.counts)
        return paired and pixels <= _MOST_PIXELS and score <= _MOST_SCORE

    def __str__(self) -> str:
        (pixels, score), (worst, _) = self._differences(_USUAL_PERCENT), self._differences(100)
        return (
            f"{self.counts[1]:,} faces for {self.counts[0]:,}, {len(self.pixels):,} paired; "
            f"{_USUAL_PERCENT}% within {pixels:.4f} px and {score:.4f} of score, all within {worst:.4f} px"
        )

    def _differences(self, percent: int) -> tuple[float, float]:
        pixels, score = np.percentile([self.pixels or [0], self.scores or [0]], percent, axis=1).tolist()
        return pixels, score
