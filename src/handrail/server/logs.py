"""The log, which holds ids and our own words, and nothing that a client wrote."""

import logging
import traceback
from typing import Any

from handrail.errors import RequestError

log = logging.getLogger("handrail.server")


class _Formatter(logging.Formatter):
    def formatException(self, exc_info: Any) -> str:
        """The stack and the type. The message could quote a prompt."""
        kind, _, stack = exc_info
        return "".join(traceback.format_tb(stack)) + kind.__name__


def start_logging(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("handrail").setLevel(level.upper())


def as_request_error(error: Exception, request_id: str) -> RequestError:
    """A fault of ours is logged, and becomes a 500."""
    if isinstance(error, RequestError):
        return error
    log.error("request %s failed", request_id, exc_info=error)
    return RequestError(f"internal error ({type(error).__name__}) in {request_id}", status=500)
