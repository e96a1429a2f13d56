"""Running the planned tasks, on Ray actors or in this process."""
