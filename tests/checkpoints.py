"""MXNet checkpoints with random weights."""

import json

import numpy as np

from benchmarks.references import params_bytes


class Symbol:
    """Node 0 is the input."""

    def __init__(self):
        self.nodes, self.arrays = [{"op": "null", "name": "data", "inputs": []}], {}

    def add(self, operator, inputs, shapes=None, **settings):
        for kind, shape in (shapes or {}).items():
            index = len(self.nodes)
            self.arrays[f"n{index}_{kind}"] = np.float32(np.random.default_rng(index).uniform(0.1, 1, shape))
            self.nodes.append({"op": "null", "name": f"n{index}_{kind}", "inputs": []})
            inputs = [*inputs, index]
        attrs = {key: str(value) for key, value in settings.items()}
        self.nodes.append(
            {"op": operator, "name": "fwd", "attrs": attrs, "inputs": [[n, 0, 0] for n in inputs]}
        )
        return len(self.nodes) - 1

    def json(self, heads):
        return json.dumps({"nodes": self.nodes, "heads": [[head, 0, 0] for head in heads]}).encode()


def tiny_ssh(folder):
    """Plain SSH's outputs and file names. It finds nothing."""
    symbol, heads = Symbol(), []
    for stride in (32, 16, 8):
        pooled = symbol.add("Pooling", [0], kernel=(stride, stride), stride=(stride, stride))
        scores, boxes = (
            symbol.add("Convolution", [pooled], {"weight": [n, 3, 1, 1], "bias": [n]}, kernel=(1, 1))
            for n in (4, 8)
        )
        pairs = symbol.add("Reshape", [scores], shape=(0, 2, -1, 0))
        shares = symbol.add("SoftmaxActivation", [pairs], mode="channel")
        heads += [symbol.add("Reshape", [shares], shape=(0, 4, -1, 0)), boxes]
    for name, array in symbol.arrays.items():
        if len(array) == 4:
            array[:] = [9, 9, 0, 0] if name.endswith("bias") else 0
    folder.mkdir(exist_ok=True)
    (folder / "sshb-symbol.json").write_bytes(symbol.json(heads))
    (folder / "sshb-0000.params").write_bytes(params_bytes(symbol.arrays))
