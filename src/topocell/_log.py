"""The package's logger, which reports what was matched, chosen or dropped."""

import logging
import sys

from tqdm import tqdm


class _Console(logging.Handler):
    """Prints above any progress bar, unless the application has set up logging of its own."""

    def emit(self, record: logging.LogRecord) -> None:
        if not logging.getLogger().handlers:
            tqdm.write(self.format(record), file=sys.stderr)


logger = logging.getLogger("topocell")
if logger.level == logging.NOTSET:
    logger.setLevel(logging.INFO)
logger.addHandler(_Console())
