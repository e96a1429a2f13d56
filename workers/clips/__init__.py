"""Clips: runs of frames with their flow and sound."""
