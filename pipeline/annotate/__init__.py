"""Decisions that need the whole dataset: each source's labels, tags, split and duplicates."""
