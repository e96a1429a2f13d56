"""The tasks that the driver hands out, and the worker that carries them out."""
