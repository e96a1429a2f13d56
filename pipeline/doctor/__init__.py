"""`faceshard doctor`: whether this machine, or a cluster, can do the job."""
