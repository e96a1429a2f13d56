"""The writer's side of a dataset: its files, and the shards in them."""
