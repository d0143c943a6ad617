"""Errors as clients and logs see them."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from handrail.errors import GrammarError, RequestError
from handrail.limits import Limits
from handrail.server.logs import log

_MESSAGE_CHARS = 2000
_PARAM_CHARS = 300
_HEAD = re.compile(r"\w*")
_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


class ErrorDetail(BaseModel):
    message: str
    type: str
    param: str | None = None
    code: int | None = None
    where: str | None = None


class ErrorReply(BaseModel):
    error: ErrorDetail


def error_body(path: str, error: RequestError) -> dict[str, Any]:
    """The error in the shape that the protocol served at `path` has."""
    anthropic = path.startswith("/v1/messages")
    ours = "api_error" if anthropic else "server_error"
    detail = {
        "message": _shown(str(error), _MESSAGE_CHARS),
        "type": ours if error.status >= 500 else _TYPES.get(error.status, "invalid_request_error"),
        "param": error.param and _shown(error.param, _PARAM_CHARS),
        "code": error.status,
    }
    for cause in causes(error):
        if isinstance(cause, GrammarError) and cause.where:
            detail["where"] = _shown(cause.where, _PARAM_CHARS)
            break
    return {"type": "error", "error": detail} if anthropic else {"error": detail}


def _shown(text: str, chars: int) -> str:
    """Errors quote requests, which may be huge or hold lone surrogates."""
    if len(text) > chars:
        text = f"{text[: chars // 2]} ... {text[-chars // 2 :]}"
    return text.encode(errors="backslashreplace").decode()


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error, and each one that led to it."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def field_of(error: RequestError) -> str:
    """The top-level field that the error names."""
    head = _HEAD.match(error.param or "")
    assert head is not None
    return head.group()


def renamed(error: RequestError, params: Mapping[str, str]) -> RequestError:
    head = field_of(error)
    if error.param is not None and head in params:
        error.param = params[head] + error.param[len(head) :]
    return error


def past_limit(
    what: str, limits: Limits, name: str, param: str | None = None, status: int = 400
) -> RequestError:
    flag = name.replace("_", "-")
    return RequestError(
        f"{what}: the limit is {getattr(limits, name)} (--limit-{flag})", param, status
    )


def as_request_error(error: Exception, request_id: str) -> RequestError:
    """A fault of ours is logged, and becomes a 500."""
    if isinstance(error, RequestError):
        return error
    log.error("request %s failed", request_id, exc_info=error)
    return RequestError(f"internal error ({type(error).__name__}) in {request_id}", status=500)
