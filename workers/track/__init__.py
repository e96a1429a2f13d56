"""Finding the faces in each frame of a video, and following them from frame to frame."""
