"""Cutting clips, which are runs of frames with their flow and sound."""
