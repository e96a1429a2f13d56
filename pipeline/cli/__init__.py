"""The commands. Each module has an `app`, and imports what is slow only when a command runs."""
