"""The driver: finds sources, plans the work, runs the actors and commits a version."""
