"""Converting an MXNet checkpoint to ONNX, without MXNet."""
