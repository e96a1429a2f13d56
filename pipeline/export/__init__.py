"""`faceshard export`: a dataset in the layouts that other training code reads."""
