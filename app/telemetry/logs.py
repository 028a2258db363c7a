"""One JSON object a line, on standard error. No line holds message text, arguments, results or secrets."""

import logging
import sys
import traceback
from typing import Any

import msgspec
import structlog

log: structlog.typing.FilteringBoundLogger = structlog.get_logger()

_encode = msgspec.json.Encoder(enc_hook=str).encode


def _describe_exception(_: Any, __: str, line: structlog.typing.EventDict) -> structlog.typing.EventDict:
    """Keeps an exception's type and frames. Its text may quote a user or a credential."""
    if (error := line.pop("exc_info", None)) is not None:
        error = error if isinstance(error, BaseException) else sys.exception()
        line["exception"] = type(error).__name__
        frames = traceback.extract_tb(error.__traceback__)[-12:] if error else []
        line["frames"] = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
    return line


class _StandardError:
    def write(self, line: bytes) -> None:
        sys.stderr.write(line.decode())

    def flush(self) -> None:
        sys.stderr.flush()


class _Libraries(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # The template is logged without its values, for the same reason as an exception without its text.
        details = {"exc_info": record.exc_info[1]} if record.exc_info else {}
        log.warning(str(record.msg).partition("\n")[0], logger=record.name, **details)


def configure_logs(level: str) -> None:
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso", key="time"),
            _describe_exception,
            structlog.processors.JSONRenderer(lambda line, **_: _encode(line)),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.BytesLoggerFactory(_StandardError()),  # type: ignore[arg-type]
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_Libraries(logging.WARNING)])
