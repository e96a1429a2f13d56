"""Finding and listing the videos and photos that a build reads."""
