"""The checks behind `faceshard doctor`, which say whether a machine or a cluster can run a build."""
