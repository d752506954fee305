import pytest

from topocell._data.transcripts import parquet as _parquet
from topocell._data.transcripts import source as _source
from topocell._data.transcripts import text as _text


@pytest.fixture
def small_partitions(monkeypatch):
    """Make a file of a few thousand rows take the path of a whole slide."""
    monkeypatch.setattr(_source, "PARTITION_ROWS", 700)
    monkeypatch.setattr(_text, "BLOCK_BYTES", 3000)
    monkeypatch.setattr(_text, "_SAMPLE_BYTES", 1000)
    monkeypatch.setattr(_parquet, "BATCH_ROWS", 300)
