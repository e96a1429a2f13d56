"""The training reader: which rows become samples, how they are fetched and decoded, and in what order."""
