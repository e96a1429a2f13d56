"""Running neural networks with ONNX Runtime, on a CPU or a GPU."""
