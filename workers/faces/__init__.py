"""Cropping, aligning and measuring the faces that were found."""
