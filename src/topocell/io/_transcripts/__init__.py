"""Read a file of molecules: a source cuts it into blocks, a filter cleans them, and dask sees them as partitions."""

from ._read import read_transcripts

__all__ = ["read_transcripts"]
