"""The service's log: one line of JSON for each record, on stderr."""

import logging
import traceback
from datetime import UTC, datetime

import msgspec


def start_logging() -> None:
    """Send this process's warnings, and the service's own news, to the log."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("client.service").setLevel(logging.INFO)


class _JsonLines(logging.Formatter):
    """Formats a record as JSON, with its `fields`. An exception's text is left out, since it may quote a user's id."""

    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage().strip()
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "message": message.encode(errors="replace").decode(),  # JSON cannot hold a lone surrogate.
            "worker": record.process,
            **getattr(record, "fields", {}),
        }
        if record.exc_info and record.exc_info[0]:
            kind, _, stack = record.exc_info
            line["exception"] = kind.__name__
            line["stack"] = traceback.format_tb(stack)
        return msgspec.json.encode(line).decode()
