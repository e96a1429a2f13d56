"""Getting tasks done: on Ray actors, or in this process."""
