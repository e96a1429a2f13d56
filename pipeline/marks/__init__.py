"""What only the driver can decide for a source: its labels, tags, split and duplicates."""
