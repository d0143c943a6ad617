"""Errors as clients see them."""

from typing import Any

from pydantic import BaseModel

from handrail.errors import ContextLengthError, GrammarError, RequestError
from handrail.pipeline.refusals import causes

_MESSAGE_CHARS = 2000
_PARAM_CHARS = 300
_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}
_CODES = {401: "invalid_api_key", 429: "rate_limit_exceeded"}


class ErrorDetail(BaseModel):
    message: str
    type: str
    param: str | None = None
    code: str | None = None
    where: str | None = None


class ErrorReply(BaseModel):
    error: ErrorDetail


def error_body(error: RequestError, server_error: str = "server_error") -> dict[str, Any]:
    """The error in OpenAI's shape. `server_error` is its type if the fault is ours."""
    kind = _TYPES.get(error.status, "invalid_request_error")
    overflow = isinstance(error, ContextLengthError)
    code = "context_length_exceeded" if overflow else _CODES.get(error.status)
    detail = {
        "message": _shown(str(error), _MESSAGE_CHARS),
        "type": server_error if error.status >= 500 else kind,
        "param": error.param and _shown(error.param, _PARAM_CHARS),
        "code": code,
    }
    for cause in causes(error):
        if isinstance(cause, GrammarError) and cause.where:
            detail["where"] = _shown(cause.where, _PARAM_CHARS)
            break
    return {"error": detail}


def _shown(text: str, chars: int) -> str:
    """Errors quote requests, which may be huge or hold lone surrogates."""
    if len(text) > chars:
        text = f"{text[: chars // 2]} ... {text[-chars // 2 :]}"
    return text.encode(errors="backslashreplace").decode()
