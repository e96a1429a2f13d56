"""Running a feature's model over faces, in the same way for a build and for `FaceFinder`.

A library picks its arithmetic by the size of a batch, so the last digits of a value can change with that
size. Short batches are therefore padded, to the least size that is seen to give a full batch's very digits.
"""

import io
import socket
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from faceshard.errors import FeatureError, UnfitFeatureError
from faceshard.schemas.sections.features import MOST_NUMBERS, FeatureRecipe
from faceshard.schemas.steps import FEATURE_PREFIX
from faceshard.workers.features import probe
from faceshard.workers.features.code import Code
from faceshard.workers.features.probe import Crops, Traits, Values

if TYPE_CHECKING:
    from faceshard.workers.features.graph import Graph
    from faceshard.workers.inference.link import Link
    from faceshard.workers.inference.runtime import Provider

_HOST_BATCH, _DEVICE_BATCH = 16, 32


@dataclass(frozen=True)
class FeatureModel:
    """A feature's model as the driver hands it out. With neither `onnx` nor `code`, it must not be run."""

    name: str
    recipe: FeatureRecipe
    size: int  # the side of a crop
    onnx: bytes | None = None
    code: Code | None = None
    traits: Traits | None = None  # what the driver found, once it has examined the model
    refusal: str = ""  # why there is no model
    is_expected: bool = True  # whether the run is likely to use it. Otherwise it loads only when called
    examined: "Extractor | None" = None  # the driver's own, on the CPU, which stays in its process
    code_bytes: int = 0  # the memory that its code took when it was examined

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"examined": None}

    def load(self, provider: "Provider", link: "Link | None" = None) -> "Extractor":
        if self.examined and not provider.is_device and not link:
            return self.examined
        try:
            return Extractor(self, provider, for_a_card=bool(link))
        except FeatureError as error:
            if not (link and self.code) or isinstance(error, UnfitFeatureError):
                raise
        # The code may not run without a GPU. If it is at fault, the card's process will say so.
        on_card = partial(link.insist, FEATURE_PREFIX + self.name)
        return Extractor(replace(self, code=replace(self.code, function=on_card)), provider, for_a_card=True)


class Extractor:
    """Gives a feature's values for any number of crops. A value does not depend on the other crops."""

    def __init__(self, model: FeatureModel, provider: "Provider", *, for_a_card: bool = False) -> None:
        self._model, self._provider, self._key = model, provider, f"features.{model.name}"
        self._traits = model.traits
        self._usual_batch = _DEVICE_BATCH if for_a_card or provider.is_device else _HOST_BATCH
        self._exact_sizes: dict[int, bool] = {}
        if model.is_expected and model.traits:
            self._check_against(model.traits)

    @property
    def width(self) -> int:
        return self.traits.width

    @property
    def size(self) -> tuple[int, int]:
        """The width and height of the pictures that the model takes."""
        return self._runner.size

    @property
    def is_placed(self) -> bool:
        """Whether it was handed code that is already made, and so has chosen its device."""
        return bool(self._model.code and self._model.code.function)

    @property
    def traits(self) -> Traits:
        self._traits = self._traits or self._examine()
        return self._traits

    def __call__(self, crops: Crops, tick: Callable[[], None] = lambda: None) -> Values:
        """Return float32 [n, width] for RGB uint8 [n, height, width, 3]. `tick` follows each batch."""
        if len(crops) and crops.shape[1:3] != self.size[::-1]:
            crops = _resized([Image.fromarray(each) for each in crops], self.size)
        values, full = np.empty((len(crops), self.width), np.float32), self._batch
        for start in range(0, len(crops), full):
            values[start : start + full] = self.run(crops[start : start + full])
            tick()
        return values

    def run(self, pictures: Sequence[Crops] | Crops) -> Values:
        """Return the values of pictures that have the model's size."""
        crops, full = np.asarray(pictures), self._batch
        values = np.empty((len(crops), self.width), np.float32)
        for start in range(0, len(crops), full):
            count = min(full, len(crops) - start)
            size = next(size for size in range(count, full + 1) if self._is_exact(size))
            batch = crops[start : start + count]
            if size > count or not self._model.onnx:  # the user's code gets a copy, which it may change
                batch = batch[np.arange(size) % count]
            found = self._answer(batch)
            if found.shape[1] != self.width:
                raise FeatureError(
                    f"{self._key} gave {found.shape[1]:,} numbers for a face, and {self.width:,} before."
                )
            values[start : start + count] = found[:count]
        return values

    @cached_property
    def _runner(self) -> "Graph | Code":
        model = self._model
        if model.onnx is not None:
            from faceshard.workers.features.graph import Graph  # onnx is slow to import

            return Graph(self._key, model.onnx, model.recipe, model.size, self._provider)
        if model.code is None:
            raise UnfitFeatureError(model.refusal)
        return model.code.made()

    @property
    def _batch(self) -> int:
        alone = 1 if self._traits and self._traits.runs_alone else None
        return self._runner.batch or alone or self._model.recipe.batch or self._usual_batch

    def _is_exact(self, size: int) -> bool:
        """Return whether a batch of this size may be used, trying each power of two when first asked."""
        if size == self._batch:
            return True
        if size & (size - 1) or self._runner.batch or self._model.recipe.batch or self._provider.is_device:
            return False
        if size not in self._exact_sizes:
            order = np.arange(size) % probe.COUNT
            expected = self._probed[order]
            found = _by_face(self._runner.run(probe.crops(*self.size)[order]), size)
            self._exact_sizes[size] = found is not None and np.array_equal(found, expected)
        return self._exact_sizes[size]

    def _answer(self, batch: Crops) -> Values:
        output = self._runner.run(batch)
        if (values := _by_face(output, len(batch))) is None:
            raise UnfitFeatureError(
                f"{self._key} gave the shape {list(output.shape)} for {len(batch)} faces. "
                "It should give a row of numbers for each face."
            )
        if not np.isfinite(values).all():
            raise FeatureError(f"{self._key} gave values that are infinite or not numbers.")
        return values

    def _on_probes(self, order: NDArray[np.intp]) -> Values:
        """Return the answers for some of the drawn faces, which are repeated to fill whole batches."""
        crops, full = probe.crops(*self.size), self._batch
        batches = np.resize(order, (-(-len(order) // full), full))
        return np.concatenate([self._answer(crops[batch]) for batch in batches])[: len(order)]

    @cached_property
    def _probed(self) -> Values:
        return self._on_probes(np.arange(probe.COUNT))

    def _examine(self) -> Traits:
        """Try the model on drawn faces, and refuse one whose values could not be relied on."""
        runner = self._runner
        try:
            answers = self._probed
            if answers.shape[1] > MOST_NUMBERS:
                raise UnfitFeatureError(
                    f"{self._key} gives {answers.shape[1]:,} numbers for a face, past the limit of "
                    f"{MOST_NUMBERS:,}."
                )
            order = np.array([1, *[0] * max(self._batch - 1, 1)])
            if not probe.agree(self._on_probes(order), answers[order], probe.SAME_RUN):
                self._refuse_unsteady()
        except FeatureError:
            if self._model.onnx is None or runner.batch or self._batch == 1:
                raise
            # Many an exported graph has a free batch in name only.
            alone = replace(self._model, recipe=self._model.recipe.model_copy(update={"batch": 1}))
            return replace(Extractor(alone, self._provider).traits, runs_alone=True)
        return Traits(answers.shape[1], runner.source, probe.sketch(answers))

    def _refuse_unsteady(self) -> None:
        if probe.agree(self._on_probes(np.arange(probe.COUNT)), self._probed, probe.SAME_RUN):
            raise UnfitFeatureError(
                f"{self._key} gives a face other values beside other faces. Batch normalisation may be in "
                f"training mode: call the network's eval(). If that is not it, set {self._key}.batch=1."
            )
        raise UnfitFeatureError(
            f"{self._key} gives other values each time for the same faces. Dropout or a random augmentation "
            "may be on: call the network's eval() before it is used or exported."
        )

    def _check_against(self, expected: Traits) -> None:
        """Load the model, and refuse code that does not answer as it did for the driver."""
        if self.is_placed:
            return
        where, answers = f"{self._key} on {socket.gethostname()}", probe.sketch(self._probed)
        if expected.answers and not probe.agree(answers, expected.answers, probe.OTHER_DEVICE):
            raise UnfitFeatureError(
                f"{where} gives other values than it gave the driver. Every node needs the same weights, "
                "and no layer may be left with random ones."
            )


def _by_face(output: NDArray[Any], count: int) -> Values | None:
    """Return a model's output as [count, width], or None if it has no row for each face."""
    if not output.size or (output.shape[:1] != (count,) and count > 1):  # one face's axis is often squeezed
        return None
    with np.errstate(over="ignore"):
        return output.reshape(count, -1).astype(np.float32)


def _resized(pictures: Sequence[Image.Image], size: tuple[int, int]) -> Crops:
    fitted = (
        each if each.size == size else each.resize(size, Image.Resampling.BILINEAR) for each in pictures
    )
    return np.stack([np.asarray(each) for each in fitted])


def feature_values(
    extractors: Mapping[str, Extractor], encoded: Sequence[bytes], tick: Callable[[], None] = lambda: None
) -> dict[str, Values]:
    """Return each feature's values for some stored crops, which are decoded as the training reader does."""
    crops: dict[tuple[int, int], list[Crops]] = {each.size: [] for each in extractors.values()}
    if not encoded or not crops:
        return {name: np.empty((0, each.width), np.float32) for name, each in extractors.items()}
    for content in encoded:  # one at a time, since a ready-made picture may be large
        picture: Image.Image = Image.open(io.BytesIO(content))
        picture = picture if picture.mode == "RGB" else picture.convert("RGB")
        for size, some in crops.items():
            some.append(_resized([picture], size))
        tick()
    batches = {size: np.concatenate(some) for size, some in crops.items()}
    return {name: each(batches[each.size], tick) for name, each in extractors.items()}
