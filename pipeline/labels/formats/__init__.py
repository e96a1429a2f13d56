"""One module for each value of `labels.format`, each with `read(path, labels)`."""
