"""`faceshard preview`: a video with the rows that a build makes of it drawn on it."""
