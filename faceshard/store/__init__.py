"""A dataset's files: where they are, the manifests that list them, and how to read a shard."""
