"""Dense optical flow."""

LANES = 16  # the kernel handles this many pixels at once, on any CPU
