"""Reading label, tag and people files, and matching their rows to sources. Start at `read.py`."""
