"""The code that takes a source from bytes to shards. Only `actor.py` imports Ray."""

import os

# ONNX Runtime reports to Microsoft unless this is set before its first import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
