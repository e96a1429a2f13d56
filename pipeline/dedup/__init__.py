"""The driver's side of de-duplication: the model, the reference set and the search."""
