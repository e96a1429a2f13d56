"""What an actor does for de-duplication."""
