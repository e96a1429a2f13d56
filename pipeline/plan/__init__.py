"""Working out what has changed since the last build, and which steps must run again."""
