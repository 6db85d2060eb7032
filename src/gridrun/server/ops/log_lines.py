"""The shared server's log: a line for each event, on standard error."""

import json
import logging
import re
import sys
import threading
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any
from urllib.parse import unquote

from gridrun.server.ops.allowance import Allowance
from gridrun.spec.server_settings import FIELDS, ServerSettings
from gridrun.spec.views import MASK

_log = logging.getLogger(__name__)

request_id = ContextVar("request_id", default="")

# We log none of these ourselves, but a library's message or an exception may quote one.
_SECRETS = (
    r"grid_[0-9a-f]{48}",
    r"(?<=Bearer )[\w.~+/=-]{16,}",
    r"(?<=/links/)[^\s\"']+",
    r"(?<=/auth/)(?![\w/]+\.py\")[^\s\"']+",
    r"(?<=\?)[\w%.-]+=[^\s\"']*",
    r"(?<=://)[^\s/@]+(?=@)",
)
_SHORTEST_MASKED = 8  # a shorter password would mask ordinary words, and so give itself away
_PLAIN = re.compile(r"[\w./:{}-]+", re.ASCII)


def configure_logging(settings: ServerSettings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(LineFormat(settings))
    level = logging.getLevelNamesMapping()[settings.log_level.upper()]
    # Below warnings, libraries log queries and headers.
    logging.basicConfig(handlers=[handler], level=max(level, logging.WARNING), force=True)
    logging.getLogger("gridrun").setLevel(level)
    logging.captureWarnings(True)
    malformed = Allowance("malformed requests", each=10, total=30)
    logging.getLogger("uvicorn.error").addFilter(
        lambda record: record.levelno > logging.WARNING or malformed.allows(record.lineno)
    )
    sys.excepthook = lambda kind, error, trace: _log.critical("The server failed", exc_info=error)
    threading.excepthook = lambda hook: _log.error("A thread failed", exc_info=hook.exc_value)
    sys.unraisablehook = lambda hook: _log.error("A clean-up failed", exc_info=hook.exc_value)


class LineFormat(logging.Formatter):
    """A record's `fields`, given by `extra`, are written as they are, so must hold no secret."""

    def __init__(self, settings: ServerSettings) -> None:
        super().__init__()
        self._is_json = settings.log_format == "json"
        self._secret = re.compile("|".join([*map(re.escape, _secrets_of(settings)), *_SECRETS]))

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        head = {
            "time": time.replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": self._secret.sub(MASK, record.getMessage().rstrip()),
        }
        fields: dict[str, Any] = {"request_id": known} if (known := request_id.get()) else {}
        fields |= getattr(record, "fields", {})
        trace = ""
        if record.exc_info:
            trace = self._secret.sub(MASK, self.formatException(record.exc_info))
        if self._is_json:
            return json.dumps(head | fields | ({"traceback": trace} if trace else {}), default=str)
        pairs = (f"{name}={_word(value)}" for name, value in fields.items() if value is not None)
        first = " ".join([head["time"], record.levelname, _escaped(head["message"]), *pairs])
        # Only an event's first line starts at the margin.
        return "\n    ".join([first, *map(_escaped, trace.splitlines())])


def _secrets_of(settings: ServerSettings) -> list[str]:
    given = [name for name, field in FIELDS.items() if field.metadata["secret"]]
    words = [
        word for name in given if name != "database" for word in getattr(settings, name).split()
    ]
    for password in re.findall(r"://[^:/@]*:([^/]*)@", settings.database):
        words += [password, unquote(password)]
    return sorted({word for word in words if len(word) >= _SHORTEST_MASKED}, key=len, reverse=True)


def _word(value: object) -> str:
    return str(value) if _PLAIN.fullmatch(str(value)) else json.dumps(str(value))


def _escaped(text: str) -> str:
    return "".join(one if one.isprintable() else ascii(one)[1:-1] for one in text)
