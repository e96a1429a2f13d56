"""Translations into ONNX of the MXNet operators that SSH and its ResNet and MobileNet variants use.

Defaults are MXNet's. A setting that would change the result and is not translated is refused.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from faceshard.pipeline.models.convert.params import CheckpointError


@dataclass
class Layer:
    """An MXNet node that is being translated, with the ONNX graph that has been built so far."""

    name: str  # also names the layer's result
    inputs: list[str]
    settings: dict[str, str]
    nodes: list[onnx.NodeProto]
    constants: dict[str, NDArray[Any]]

    def add(self, operator: str, *inputs: str, part: str = "", **attributes: Any) -> str:
        self.nodes.append(helper.make_node(operator, inputs or self.inputs, [self.name + part], **attributes))
        return self.name + part

    def constant(self, part: str, values: Any, kind: type = np.int64) -> str:
        self.constants[self.name + part] = np.array(values, kind)
        return self.name + part

    def numbers(self, key: str, *default: int) -> list[int]:
        return [int(each) for each in re.findall(r"-?\d+", self.settings.get(key, ""))] or list(default)

    def flag(self, key: str, default: bool = False) -> bool:
        return self.settings.get(key, str(default)).lower() in ("true", "1")

    def word(self, key: str, default: str, *others: str) -> str:
        """Return a setting's value, and refuse any value but `default` and `others`."""
        word = self.settings.get(key, "None")
        word = default if word == "None" else word
        self.refuse(key, word not in (default, *others))
        return word

    def refuse(self, key: str, condition: bool) -> None:
        if condition:
            setting = f"{key}={self.settings.get(key, 'its default')}"
            raise CheckpointError(f"the layer {self.name} has {setting}, which is not supported")


def _window(layer: Layer) -> dict[str, Any]:
    layer.word("layout", "NCHW")
    return {
        "kernel_shape": layer.numbers("kernel"),
        "strides": layer.numbers("stride", 1, 1),
        "pads": layer.numbers("pad", 0, 0) * 2,
    }


def _convolution(layer: Layer, operator: str = "Conv", **more: Any) -> None:
    (group,) = layer.numbers("num_group", 1)
    layer.add(operator, group=group, dilations=layer.numbers("dilate", 1, 1), **_window(layer), **more)


def _deconvolution(layer: Layer) -> None:
    layer.refuse("target_shape", any(layer.numbers("target_shape")))
    _convolution(layer, "ConvTranspose", output_padding=layer.numbers("adj", 0, 0))


def _batch_norm(layer: Layer) -> None:
    layer.word("axis", "1")
    data, gamma, *rest = layer.inputs
    if layer.flag("fix_gamma", True):  # the stored gamma is then ignored
        gamma = layer.constant("/ones", np.ones_like(layer.constants[gamma]), np.float32)
    layer.add("BatchNormalization", data, gamma, *rest, epsilon=float(layer.settings.get("eps", 1e-3)))


def _pooling(layer: Layer) -> None:
    layer.refuse("global_pool", layer.flag("global_pool"))
    rounds_up = layer.word("pooling_convention", "valid", "full") == "full"
    if layer.word("pool_type", "max", "avg") == "max":
        layer.add("MaxPool", ceil_mode=int(rounds_up), **_window(layer))
    else:
        layer.refuse("pooling_convention", rounds_up)
        counts_padding = layer.settings.get("count_include_pad") not in ("False", "0")
        layer.add("AveragePool", count_include_pad=int(counts_padding), **_window(layer))


def _activation(layer: Layer) -> None:
    layer.add(layer.word("act_type", "relu", "sigmoid", "tanh").title())


def _leaky_relu(layer: Layer) -> None:
    layer.word("act_type", "leaky")
    layer.add("LeakyRelu", alpha=float(layer.settings.get("slope", 0.25)))


def _reshape(layer: Layer) -> None:
    shape = layer.numbers("shape")
    layer.refuse("shape", min(shape, default=-2) < -1)  # 0 and -1 mean the same in ONNX
    layer.refuse("reverse", layer.flag("reverse"))
    layer.add("Reshape", layer.inputs[0], layer.constant("/shape", shape))


def _softmax_activation(layer: Layer) -> None:
    layer.refuse("mode", layer.settings.get("mode") != "channel")
    layer.add("Softmax", axis=1)


def _softmax(layer: Layer) -> None:
    layer.word("temperature", "1.0", "1")
    layer.add("Softmax", axis=layer.numbers("axis", -1)[0])


def _upsampling(layer: Layer) -> None:
    layer.word("sample_type", "nearest")
    (data,), (scale,) = layer.inputs, layer.numbers("scale")
    scales = layer.constant("/scales", [1, 1, scale, scale], np.float32)
    layer.add("Resize", data, "", scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor")


def _crop(layer: Layer) -> None:
    """Cut the first input down to the size of the second, keeping its top left."""
    layer.refuse("center_crop", layer.flag("center_crop"))
    layer.refuse("offset", any(layer.numbers("offset")))
    layer.refuse("num_args", len(layer.inputs) != 2)
    ends = layer.add("Shape", layer.inputs[1], part="/ends", start=2)
    layer.add(
        "Slice", layer.inputs[0], layer.constant("/starts", [0, 0]), ends, layer.constant("/axes", [2, 3])
    )


OPERATORS: dict[str, Callable[[Layer], object]] = {
    "Activation": _activation,
    "BatchNorm": _batch_norm,
    "Concat": lambda layer: layer.add("Concat", axis=layer.numbers("dim", 1)[0]),
    "Convolution": _convolution,
    "Crop": _crop,
    "Deconvolution": _deconvolution,
    "LeakyReLU": _leaky_relu,
    "Pooling": _pooling,
    "Reshape": _reshape,
    "SoftmaxActivation": _softmax_activation,
    "softmax": _softmax,
    "UpSampling": _upsampling,
    **dict.fromkeys(("elemwise_add", "_Plus", "_plus", "broadcast_add"), lambda layer: layer.add("Add")),
    **dict.fromkeys(("_copy", "identity", "BlockGrad", "Dropout"), lambda layer: layer.add("Identity")),
}
