"""A reader for each value of `labels.format`. Each takes a path and a `Collector` to add its rows to."""
