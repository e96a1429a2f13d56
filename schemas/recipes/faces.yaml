# Every face in every frame, aligned. All keys have their defaults.
faces:
  size: 112
