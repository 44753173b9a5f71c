"""Logs as one JSON object per line, with the id of the current request and no user data."""

import logging
import traceback
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

import orjson

request_id: ContextVar[bytes] = ContextVar("request_id", default=b"")


class JsonFormatter(logging.Formatter):
    """Pass `extra={"fields": {...}}` to add fields to a line."""

    def __init__(self, include_error_messages: bool = False) -> None:
        super().__init__()
        self._include_error_messages = include_error_messages

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": _replace_surrogates(record.getMessage().strip()),
            **getattr(record, "fields", {}),
        }
        current_request_id = request_id.get()
        if current_request_id:
            line["request_id"] = current_request_id.decode()
        error = record.exc_info[1] if record.exc_info else None
        if error:
            line["exception"] = _replace_surrogates(self._format_exception(error))
        return orjson.dumps(line).decode()

    def _format_exception(self, error: BaseException) -> str:
        """An exception's message may quote a document or an id. Only the operating system's are known not to."""
        if self._include_error_messages:
            return "".join(traceback.format_exception(error))
        frames = "".join(traceback.format_tb(error.__traceback__))
        reason = f": {error.strerror}" if isinstance(error, OSError) and error.strerror else ""
        cause = f" (from {type(error.__cause__).__name__})" if error.__cause__ else ""
        return f"Traceback (most recent call last):\n{frames}{type(error).__name__}{reason}{cause}"


def build_logging_config(include_error_messages: bool = False) -> dict[str, Any]:
    """Return the argument of `logging.config.dictConfig`. Other libraries log from the level WARNING."""
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"json": {"()": f"{__name__}.JsonFormatter", "include_error_messages": include_error_messages}},
        "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "json"}},
        "root": {"handlers": ["stderr"], "level": "WARNING"},
        "loggers": {"factorline_service": {"level": "INFO"}, "uvicorn.error": {"level": "INFO"}},
    }


def _replace_surrogates(text: str) -> str:
    return text.encode(errors="replace").decode()
