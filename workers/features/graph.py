"""Running a user's ONNX file. The scaling of its input is put into the graph, so that a GPU does it too."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from faceshard.errors import FaceshardError, UnfitFeatureError
from faceshard.schemas.sections.features import FeatureRecipe
from faceshard.workers.features.probe import Crops
from faceshard.workers.inference.runtime import DIMENSIONS, DeviceError, Network, Provider

_INPUT = "faceshard/pixels"
_TYPES = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.UINT8)
_LUMA = ((0.299,), (0.587,), (0.114,))  # as Pillow and OpenCV make grey
_LONGEST_SIDE, _LARGEST_BATCH = 1024, 256


class Graph:
    """An ONNX model that takes RGB uint8 [batch, height, width, 3], and gives one output."""

    source = ""  # the driver hashes the file

    def __init__(
        self, key: str, content: bytes, recipe: FeatureRecipe, size: int, provider: Provider
    ) -> None:
        self._key, self._recipe = key, recipe
        with self._blamed("is no ONNX model"):
            model = onnx.load_from_string(content)
        given = self._only_input(model.graph)
        shape = [each.dim_value if each.dim_value > 0 else None for each in given.type.tensor_type.shape.dim]
        shape = shape if given.type.tensor_type.HasField("shape") else [None] * 4
        is_last = len(shape) == 4 and shape[1] not in (1, 3) and shape[3] in (1, 3)
        if len(shape) != 4 or not (is_last or shape[1] in (1, 3, None)):
            sides = ", ".join(str(each or "any") for each in shape)
            raise self._unfit(f"takes [{sides}], and not pictures as [batch, 3, height, width]")
        self.batch, channels, height, width = (shape[at] for at in ((0, 3, 1, 2) if is_last else range(4)))
        self.size = width or size, height or size
        if max(self.size) > _LONGEST_SIDE or (self.batch or 1) > _LARGEST_BATCH:
            raise self._unfit(f"is past the limit of {_LARGEST_BATCH} pictures of {_LONGEST_SIDE} pixels")
        self._keep_one_output(model.graph)
        self._take_bytes(model.graph, given, is_grey=channels == 1, is_last=is_last)
        self._network = Network(model.SerializeToString(), provider, _INPUT)

    def run(self, batch: Crops) -> NDArray[Any]:
        with self._blamed(f"fails on {len(batch)} of {self.size[0]}x{self.size[1]} pixels"):
            (output,) = self._network.run_batch(batch)
        if not isinstance(output, np.ndarray) or output.dtype.kind not in "biuf":
            raise self._unfit("gives something other than an array of numbers")
        return output

    def _only_input(self, graph: onnx.GraphProto) -> onnx.ValueInfoProto:
        weights = {each.name for each in graph.initializer}  # old files list these among the inputs
        inputs = [each for each in graph.input if each.name not in weights]
        if len(inputs) != 1:
            names = ", ".join(each.name for each in inputs) or "none"
            raise self._unfit(f"should have the picture as its only input, and has {names}")
        if (kind := inputs[0].type.tensor_type.elem_type) not in _TYPES:
            raise self._unfit(f"takes {TensorProto.DataType.Name(kind).lower()}, and not floats or bytes")
        return inputs[0]

    def _keep_one_output(self, graph: onnx.GraphProto) -> None:
        wanted = self._recipe.output
        kept = [each for each in graph.output if wanted in (None, each.name)]
        if len(kept) != 1:
            names = ", ".join(each.name for each in graph.output)
            raise self._unfit(f"has the outputs {names}. Name one of them in {self._key}.output")
        for each in [each for each in graph.output if each.name != kept[0].name]:
            graph.output.remove(each)

    def _take_bytes(
        self, graph: onnx.GraphProto, given: onnx.ValueInfoProto, *, is_grey: bool, is_last: bool
    ) -> None:
        """Replace the graph's input with one of RGB bytes, and the nodes that make the old one from it."""
        kind, (mean, std) = given.type.tensor_type.elem_type, (self._recipe.mean, self._recipe.std)
        if kind == TensorProto.UINT8 and (mean, std) != ((0, 0, 0), (1, 1, 1)):
            raise self._unfit("takes bytes, so `mean` and `std` do not apply")
        if is_grey and len({*zip(mean, std, strict=True)}) > 1:
            raise self._unfit("takes grey pictures, so `mean` and `std` should be one number each")
        nodes: list[onnx.NodeProto] = []

        def add(operator: str, operand: Any = None, **attributes: Any) -> None:
            inputs, name = [nodes[-1].output[0] if nodes else _INPUT], f"{_INPUT}/{len(nodes)}"
            if operand is not None:
                value = numpy_helper.from_array(np.array(operand, np.float32))
                nodes.append(helper.make_node("Constant", [], [f"{name}/operand"], value=value))
                inputs += nodes[-1].output
            nodes.append(helper.make_node(operator, inputs, [name], **attributes))

        add("Cast", to=TensorProto.FLOAT)
        if is_grey:
            add("MatMul", _LUMA)
        if not is_last:
            add("Transpose", perm=(0, 3, 1, 2))
        if kind != TensorProto.UINT8:
            by_channel = (-1,) if is_last else (-1, 1, 1)
            add("Div", 255)
            add("Sub", np.reshape(mean[: 1 if is_grey else 3], by_channel))
            add("Div", np.reshape(std[: 1 if is_grey else 3], by_channel))
        elif is_grey:
            add("Add", 0.5)  # the cast below cuts the fraction off
        add("Cast", to=kind)
        nodes[-1].output[0] = given.name
        for at, node in enumerate(nodes):
            graph.node.insert(at, node)
        sides = [self.batch or DIMENSIONS[0], self.size[1], self.size[0], 3]
        given.CopyFrom(helper.make_tensor_value_info(_INPUT, TensorProto.UINT8, sides))

    def _unfit(self, cause: str) -> UnfitFeatureError:
        return UnfitFeatureError(f"{self._key}: {self._recipe.model} {cause}.")

    @contextmanager
    def _blamed(self, what: str) -> Iterator[None]:
        try:
            yield
        except DeviceError as error:
            raise type(error)(f"{self._key}: {error}") from error
        except FaceshardError:
            raise
        except Exception as error:  # neither ONNX's errors nor ONNX Runtime's share a base class
            raise self._unfit(f"{what}: {' '.join(str(error).split())[:600].rstrip('.')}") from error
