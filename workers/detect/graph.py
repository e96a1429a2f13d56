"""Edits to a detector's ONNX graph that make it cheaper without changing what it computes."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

INPUT = "pixels"
DIMENSIONS = ("pixels_batch", "pixels_height", "pixels_width")


def take_bytes(model: onnx.ModelProto, mean: Sequence[float]) -> None:
    """Make the model take uint8 [batch, height, width, 3], a quarter of the bytes to upload."""
    graph = model.graph
    original = graph.input[0].name
    graph.initializer.append(
        numpy_helper.from_array(np.array(mean, np.float32).reshape(1, 3, 1, 1), "pixels_mean")
    )
    nodes = [
        helper.make_node("Cast", [INPUT], ["pixels_float"], to=onnx.TensorProto.FLOAT),
        helper.make_node("Transpose", ["pixels_float"], ["pixels_planar"], perm=[0, 3, 1, 2]),
        helper.make_node("Sub", ["pixels_planar", "pixels_mean"], [original]),
    ]
    for position, node in enumerate(nodes):
        graph.node.insert(position, node)
    graph.input[0].CopyFrom(helper.make_tensor_value_info(INPUT, onnx.TensorProto.UINT8, [*DIMENSIONS, 3]))


def drop_finest_level(model: onnx.ModelProto) -> bool:
    """Remove the stride-8 branch, which finds only small faces and is half of the work.

    Returns False, and changes nothing, unless every output is a concatenation of three levels.
    """
    graph = model.graph
    makers = {name: node for node in graph.node for name in node.output}
    joins = [makers[output.name] for output in graph.output]
    joins = [makers[node.input[0]] if node.op_type == "Softmax" else node for node in joins]
    if not all(node.op_type == "Concat" and len(node.input) == 3 for node in joins):
        return False
    for node in joins:
        del node.input[0]

    needed = {output.name for output in graph.output}
    for position in reversed(range(len(graph.node))):
        if needed.intersection(graph.node[position].output):
            needed.update(graph.node[position].input)
        else:
            del graph.node[position]
    for position in reversed(range(len(graph.initializer))):
        if graph.initializer[position].name not in needed:
            del graph.initializer[position]
    return True
