"""Logs on standard error, as text or as one JSON object a line."""

import json
import logging
from datetime import UTC, datetime


def configure_logs(form: str, *, timestamps: bool) -> None:
    """`timestamps` is for text; a JSON line always has its time."""
    handler = logging.StreamHandler()
    pattern = "%(asctime)s %(levelname)s %(message)s" if timestamps else "%(message)s"
    handler.setFormatter(_JsonFormatter() if form == "json" else logging.Formatter(pattern))
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.getLogger("streamer").setLevel(logging.INFO)
    logging.captureWarnings(form == "json")


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)
