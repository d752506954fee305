import re
from contextlib import contextmanager
from unittest import TestCase


@contextmanager
def warned(pattern):
    """Expect a warning, which topocell always gives through its logger."""
    with TestCase().assertLogs("topocell", "WARNING") as logs:
        yield
    assert any(re.search(pattern, line) for line in logs.output), logs.output
