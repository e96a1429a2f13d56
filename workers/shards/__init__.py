"""Writing rows into shards, and copying them from one part to another."""
