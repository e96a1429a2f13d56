"""Converting MXNet's `-symbol.json` graph and its weights to an ONNX model that takes any input size."""

import json
from typing import Any

import onnx
from onnx import helper, numpy_helper

from faceshard.pipeline.models.convert.operators import OPERATORS, Layer
from faceshard.pipeline.models.convert.params import Arrays, CheckpointError

_INPUT = "data"
_OPSET, _IR_VERSION = 17, 8


def to_onnx(symbol: bytes, arrays: Arrays) -> onnx.ModelProto:
    try:
        document = json.loads(symbol)
        graph = _graph(document["nodes"], [head[0] for head in document["heads"]], arrays)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise CheckpointError(f"it is not an MXNet symbol ({type(error).__name__}: {error})") from None
    opsets = [helper.make_opsetid("", _OPSET)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="faceshard")


def _graph(layers: list[dict[str, Any]], heads: list[int], arrays: Arrays) -> onnx.GraphProto:
    needed = set(heads)
    for index in reversed(range(len(layers))):
        if index in needed:
            needed.update(source[0] for source in layers[index]["inputs"])

    names: dict[int, str] = {}
    nodes: list[onnx.NodeProto] = []
    constants: Arrays = {}
    for index in sorted(needed):
        layer = layers[index]
        name, operator = layer["name"], layer["op"]
        if operator == "null":
            names[index] = name
            if name in arrays:
                constants[name] = arrays[name]
            elif name != _INPUT:
                raise CheckpointError(f"it needs {name}, which the .params file lacks")
        elif operator in OPERATORS:
            names[index] = f"{name}/{index}" if name in names.values() else name  # Gluon repeats names
            # The key that holds the settings changed twice before MXNet 1.0.
            settings = layer.get("param", {}) | layer.get("attr", {}) | layer.get("attrs", {})
            inputs = [names[source[0]] for source in layer["inputs"]]
            OPERATORS[operator](Layer(names[index], inputs, settings, nodes, constants))
        else:
            raise CheckpointError(f"the layer {name} is a {operator}, which is not supported")

    def tensor(name: str, *shape: str | int | None) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

    used = {name for node in nodes for name in node.input}
    return helper.make_graph(
        nodes,
        "mxnet",
        [tensor(_INPUT, "batch", 3, "height", "width")],
        [tensor(names[head], "batch", None, None, None) for head in heads],
        [numpy_helper.from_array(array, name) for name, array in constants.items() if name in used],
    )
