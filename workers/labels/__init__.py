"""Giving labels to the right frame and the right face."""
