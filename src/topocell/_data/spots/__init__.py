"""TopACT's result: how it is planned, written to a table or a store, and read."""
