"""A file of molecules: a source cuts it into blocks, a filter cleans them, and dask sees them as partitions."""
