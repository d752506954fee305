"""Point clouds out of a table, and their landscapes into it."""
