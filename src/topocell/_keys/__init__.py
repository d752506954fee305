"""The names and format versions of everything that topocell stores, one module for each method."""
