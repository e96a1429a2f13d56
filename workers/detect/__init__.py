"""The face detectors, and the ways in which they look at one picture."""
