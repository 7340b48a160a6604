"""What hostler logs is redacted before any handler sees it, also in a program that embeds a host."""

import logging

from hostler.model.redaction import redact

log = logging.getLogger("hostler")


class _Redactor(logging.Handler):
    """A handler, since a logger's filters do not see the records of the loggers under it."""

    def emit(self, record: logging.LogRecord) -> None:
        record.msg, record.args = redact(record.getMessage()), None
        if record.exc_info:
            record.exc_text, record.exc_info = redact(logging.Formatter().formatException(record.exc_info)), None
        fallback = logging.lastResort  # which `logging` would have used, had it found no handler
        if fallback and len(log.handlers) == 1 and not logging.root.handlers and record.levelno >= fallback.level:
            fallback.handle(record)


_REDACTOR = _Redactor()


def redact_log() -> None:
    if _REDACTOR not in log.handlers:
        log.handlers.insert(0, _REDACTOR)
