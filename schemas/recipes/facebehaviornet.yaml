# FaceBehaviorNet's input: faces found by SSH, aligned on five points, at 96x96.
# SSH's weights take one step to get: see docs/detectors.md.
detector:
  family: ssh
faces:
  size: 96
splits:
  protocol: facebehaviornet
