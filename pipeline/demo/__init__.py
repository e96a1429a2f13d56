"""The demo, which builds a first dataset from videos that it makes."""
