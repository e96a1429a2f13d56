"""Files in, numbered upright frames out."""
