"""`faceshard report`: a dataset as one HTML page. `write.py` puts the sections together."""
