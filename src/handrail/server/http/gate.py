"""What every request passes: an id and the access check, then errors, the log and counts."""

import hashlib
import hmac
import ipaddress
import secrets
import time
from collections.abc import Collection, Mapping
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from handrail.errors import RequestError
from handrail.pipeline.refusals import field_of
from handrail.server.http.errors import error_body
from handrail.server.http.transport import CLIENT_GONE, ErrorBody, client_gone, to_json
from handrail.server.logs import as_request_error, log
from handrail.server.metrics import Metrics
from handrail.server.playground import ASSET_PATHS, playground_page

_ERROR_HEADERS = {
    401: {"www-authenticate": "Bearer"},
    408: {"connection": "close"},
    429: {"retry-after": "1"},
    503: {"retry-after": "5"},
}
ID_HEADERS = ("x-request-id", "request-id")  # OpenAI's name, and Anthropic's
_OPEN_PATHS = ASSET_PATHS | {"/health"}
_UNLOGGED = ("/health", "/metrics", "/playground/{name}")


def error_response(scope: Scope, error: RequestError) -> Response:
    body = to_json(scope["state"]["error_body"](error))
    return Response(body, error.status, _ERROR_HEADERS.get(error.status), "application/json")


class Gate:
    """`fields` are those that metrics may name, and `error_bodies` shape errors, by the first two
    segments of the path."""

    def __init__(
        self,
        app: ASGIApp,
        api_key: str | None,
        origins: Collection[str],
        metrics: Metrics,
        fields: Collection[str],
        error_bodies: Mapping[str, ErrorBody],
    ) -> None:
        self._app = app
        self._digest = None if api_key is None else _digest(api_key.encode())
        self._origins = origins
        self._metrics = metrics
        self._fields = fields
        self._error_bodies = error_bodies

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, request_id = time.perf_counter(), secrets.token_hex(12)
        shape = self._error_bodies.get("/".join(scope["path"].split("/", 3)[:3]), error_body)
        state = scope["state"] = {"id": request_id, "error_body": shape}

        async def send_with_id(message: Message) -> None:
            if message["type"] == "http.response.start":
                state["status"] = message["status"]
                ids = [(name.encode(), request_id.encode()) for name in ID_HEADERS]
                message["headers"] = [*message["headers"], *ids]
            await send(message)

        try:
            if scope["path"] not in _OPEN_PATHS:
                self._check_access(Headers(scope=scope), scope["method"])
            await self._app(scope, receive, send_with_id)
        except Exception as fault:
            error = as_request_error(fault, request_id)
            if "status" not in state:
                await self._refusal(scope, error)(scope, receive, send_with_id)
            scope["state"]["status"] = error.status
        finally:
            if "generation" in state:  # Free its slots, however the endpoint answered.
                state["generation"].close(client_gone())
        self._record(scope, time.perf_counter() - began)

    def _check_access(self, headers: Headers, method: str) -> None:
        # With a key, a page of ours may be behind any name. Another site's asks first.
        if "origin" in headers and (self._digest is None or method == "OPTIONS"):
            allowed = "*" in self._origins or headers["origin"] in self._origins
            if not allowed and not _is_our_page(headers):
                message = "pages of other sites need a server started with --allow-origin"
                raise RequestError(message, status=403)
        if self._digest is None:
            return
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        offered = (
            bearer.strip() if scheme.lower() == "bearer" else "",
            headers.get("x-api-key", ""),
        )
        if not any(
            hmac.compare_digest(_digest(k.encode("latin-1")), self._digest) for k in offered
        ):
            raise RequestError("the API key is missing or wrong", status=401)

    def _refusal(self, scope: Scope, error: RequestError) -> Response:
        if error.status < CLIENT_GONE:
            field = field_of(error)  # A client could invent names without end.
            self._metrics.refusals.labels(field if field in self._fields else "other").inc()
        if scope["path"] == "/" and error.status == 401:
            return playground_page(401)  # It holds no data, and is where a browser enters the key.
        return error_response(scope, error)

    def _record(self, scope: Scope, seconds: float) -> None:
        """Only our own words are logged: the route, never the path that the client sent."""
        state, route = scope["state"], getattr(scope.get("route"), "path", "other")
        self._metrics.requests.labels(route, state["status"]).inc()
        if route not in _UNLOGGED:
            usage = state["generation"].usage if "generation" in state else None
            tokens = f" {usage.prompt_tokens}+{usage.completion_tokens} tokens" if usage else ""
            log.info("%s %s %d %.3f s%s", state["id"], route, state["status"], seconds, tokens)


def _digest(key: bytes) -> bytes:
    """Digests have one length, so comparing them does not tell the key's."""
    return hashlib.sha256(key).digest()


def _is_our_page(headers: Headers) -> bool:
    """Any web page can post to a loopback port, and any domain can be pointed at one."""
    try:
        origin = urlsplit(headers["origin"])
        if origin.hostname != "localhost":
            ipaddress.ip_address(origin.hostname or "")
    except ValueError:
        return False
    # A proxy may rewrite Host. Only a browser sets Sec-Fetch-Site, never a page's script.
    return origin.netloc == headers.get("host") or headers.get("sec-fetch-site") == "same-origin"
