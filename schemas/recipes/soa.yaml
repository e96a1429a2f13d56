# Scenes-Objects-Actions: one random 10-second clip of each video, with flow, without duplicates.
faces:
  enabled: false
clips:
  mode: random
  seconds: 10
  width: 171
  height: 128
dedup:
  enabled: true
