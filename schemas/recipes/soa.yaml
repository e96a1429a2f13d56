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
splits:
  train: 70
  val: 10
  test: 20
labels:
  format: tags
# The paper's minimum counts suit half a million videos, and would leave a small set with no tag:
# tags: {min_raw_count: 1501, min_count: 200}
