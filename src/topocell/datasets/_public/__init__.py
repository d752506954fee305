"""Other people's data, downloaded once and checked."""
