"""Reading and cleaning scene, object and action tags."""
