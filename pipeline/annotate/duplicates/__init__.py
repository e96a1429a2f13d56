"""Finding the videos that are near-duplicates of each other, or of reference videos."""
