"""Reading stored landscapes."""
