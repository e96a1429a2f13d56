"""The recipe's sections, one topic a file."""
