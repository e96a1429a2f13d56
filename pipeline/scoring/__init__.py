"""`faceshard score` and `faceshard submission`: a file of predictions against a dataset."""
