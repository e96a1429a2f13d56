"""Edits to a detector's ONNX graph that make it cheaper without changing what it computes."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import onnx
from onnx import helper, numpy_helper

from faceshard.workers.detect import contract
from faceshard.workers.inference.runtime import DIMENSIONS, INPUT


def take_bytes(model: onnx.ModelProto, mean: Sequence[float], *, rgb: bool = False, scale: float = 1) -> None:
    """Make the model take BGR uint8 [batch, height, width, 3], a quarter of the bytes to upload.

    `mean` is in the order of the model's own channels.
    """
    graph = model.graph
    (original,) = contract.inputs(graph)
    nodes: list[onnx.NodeProto] = []

    def then(operator: str, constant: np.ndarray | None = None, **attributes: object) -> None:
        name = f"pixels_{len(nodes)}"
        sources = [nodes[-1].output[0] if nodes else INPUT]
        if constant is not None:
            graph.initializer.append(numpy_helper.from_array(constant, f"{name}_constant"))
            sources.append(f"{name}_constant")
        nodes.append(helper.make_node(operator, sources, [name], None, None, None, None, **attributes))

    then("Cast", to=onnx.TensorProto.FLOAT)
    then("Transpose", perm=[0, 3, 1, 2])
    if rgb:
        then("Gather", np.array([2, 1, 0]), axis=1)
    then("Sub", np.array(mean, np.float32).reshape(1, 3, 1, 1))
    if scale != 1:
        then("Mul", np.array(scale, np.float32))
    if (kind := original.type.tensor_type.elem_type) != onnx.TensorProto.FLOAT:
        then("Cast", to=kind)
    nodes[-1].output[0] = original.name
    for position, node in enumerate(nodes):
        graph.node.insert(position, node)

    # Weights that are also inputs cannot be folded, and need not be listed from version 4 on.
    model.ir_version = max(model.ir_version, 4)
    del graph.input[:]
    graph.input.append(helper.make_tensor_value_info(INPUT, onnx.TensorProto.UINT8, [*DIMENSIONS, 3]))
    # Exporters leave the shapes of their example picture here, even in a model with a free input.
    del graph.value_info[:]
    for output in graph.output:
        output.type.tensor_type.ClearField("shape")


def add_batch_axis(model: onnx.ModelProto, widths: Sequence[int]) -> None:
    """Make each output [1, anchors, width], for a model that takes one picture at a time."""
    graph = model.graph
    for output, width in zip(graph.output, widths, strict=True):
        name = f"{output.name}_batched"
        graph.initializer.append(numpy_helper.from_array(np.array([1, -1, width]), f"{name}_shape"))
        graph.node.append(helper.make_node("Reshape", [output.name, f"{name}_shape"], [name]))
        output.name = name


def drop_finest_level(model: onnx.ModelProto) -> bool:
    """Remove RetinaFace's stride-8 branch, which finds only small faces and is half of the work.

    Return False, and change nothing, unless every output is a concatenation of three levels.
    """
    graph = model.graph
    makers = {name: node for node in graph.node for name in node.output}
    joins = [makers[output.name] for output in graph.output]
    joins = [makers[node.input[0]] if node.op_type == "Softmax" else node for node in joins]
    if not all(node.op_type == "Concat" and len(node.input) == 3 for node in joins):
        return False
    for node in joins:
        del node.input[0]
    prune(graph)
    return True


def widen_first_block(model: onnx.ModelProto) -> None:
    """Pad MobileNet-0.25's first 8 channels with zeros to the 16 that fill ONNX Runtime's CPU kernels.

    It then keeps its own memory layout throughout, instead of converting the largest tensor back.
    """
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    block = [node for node in model.graph.node if node.op_type not in ("Identity", "Constant")][:5]
    uses = Counter(name for node in model.graph.node for name in node.input)
    if [node.op_type for node in block] != ["Conv", "LeakyRelu"] * 2 + ["Conv"]:
        return
    first, _, depthwise, _, pointwise = block
    names = [*first.input[1:], *depthwise.input[1:], pointwise.input[1]]
    is_chain = all(b.input[0] == a.output[0] and uses[a.output[0]] == 1 for a, b in pairwise(block))
    shapes = [list(weights[name].dims[:2]) if name in weights and uses[name] == 1 else None for name in names]
    if not is_chain or shapes != [[8, 3], [8], [8, 1], [8], [16, 8]]:
        return
    for name, axis in zip(names, (0, 0, 0, 0, 1), strict=True):
        values = numpy_helper.to_array(weights[name])
        weights[name].CopyFrom(numpy_helper.from_array(np.concatenate([values, 0 * values], axis), name))
    next(each for each in depthwise.attribute if each.name == "group").i = 16


def prune(graph: onnx.GraphProto) -> None:
    """Remove what no output needs."""
    needed = {output.name for output in graph.output}
    for position in reversed(range(len(graph.node))):
        if needed.intersection(graph.node[position].output):
            needed.update(graph.node[position].input)
        else:
            del graph.node[position]
    for position in reversed(range(len(graph.initializer))):
        if graph.initializer[position].name not in needed:
            del graph.initializer[position]
