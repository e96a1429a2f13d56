# Every face in every frame, aligned to 112x112. All keys have their defaults.
