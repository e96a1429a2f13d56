"""Dense optical flow."""

LANES = 16
"""Pixels that the kernel handles at once, on any CPU."""
