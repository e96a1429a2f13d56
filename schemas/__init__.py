"""What the driver and the workers agree on: the recipe, the steps, and every table and column."""
