"""Samples for training: which rows they are, how they are fetched and decoded, and in what order."""
