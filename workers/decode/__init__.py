"""Decoding turns video and photo files into numbered, upright frames and their sound."""
