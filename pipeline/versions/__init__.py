"""Committing a version of a dataset, and looking after the versions that it has."""
