"""Label files: reading them, and deciding what each source gets."""
