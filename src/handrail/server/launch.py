"""A server's life: start the model process, listen, drain, stop."""

import asyncio
import gc
import signal
import socket
import sys

import uvicorn
import uvloop

from handrail.server.http.connections import connection_class
from handrail.server.logs import log
from handrail.server.process.model_process import StartError
from handrail.server.process.supervisor import Supervisor
from handrail.server.settings import ServerSettings

_GIL_SECONDS = 0.001
"""How long the event loop waits for a busy thread, each time that it needs the GIL."""
_IDLE_SECONDS = 75
"""Longer than clients keep an idle connection, so that none is closed just as they reuse it."""
_FAREWELL_SECONDS = 2
"""Time, after the drain, to tell the remaining clients that their requests failed."""


def serve(settings: ServerSettings) -> None:
    """Serve until SIGTERM or SIGINT."""
    with _bind(settings) as listener:
        uvloop.run(_serve(settings, listener))


def _bind(settings: ServerSettings) -> socket.socket:
    """Take the port before the model loads, so that a clash shows at once."""
    listener = socket.socket(socket.AF_INET6 if ":" in settings.host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # Linux: drop a connection that takes no more bytes.
        milliseconds = min(settings.limits.stall_seconds * 1000, 2**31 - 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
    try:
        listener.bind((settings.host, settings.port))
    except (OSError, OverflowError) as error:
        listener.close()
        raise StartError(f"cannot listen on {settings.host}:{settings.port}: {error}") from None
    return listener


async def _serve(settings: ServerSettings, listener: socket.socket) -> None:
    supervisor = Supervisor(settings.engine, settings.limits)
    try:
        server = await _prepare(settings, supervisor)
        supervising = asyncio.create_task(supervisor.run())
        supervising.add_done_callback(lambda _: setattr(server, "should_exit", True))
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, server.handle_exit)  # uvicorn raises it again when it is done.
        await server.serve([listener])
        if not supervising.cancel():
            supervising.result()
    finally:
        await supervisor.stop()


async def _prepare(settings: ServerSettings, supervisor: Supervisor) -> uvicorn.Server:
    # These imports take seconds, which the model process now spends on its own.
    from handrail.runtime.models.info import load_model_info
    from handrail.server.app import create_app
    from handrail.server.service import Service

    engine = settings.engine
    info = load_model_info(engine.model, engine.trust_remote_code, engine.max_context)
    service = Service(settings, info, supervisor)
    config = uvicorn.Config(
        create_app(service, settings.api_key, settings.allowed_origins),
        http=connection_class(settings.limits),
        h11_max_incomplete_event_size=settings.limits.header_bytes,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=settings.limits.drain_seconds + _FAREWELL_SECONDS,
    )
    await supervisor.start()
    service.admission.context_length = supervisor.context_length
    sys.setswitchinterval(_GIL_SECONDS)
    gc.freeze()  # A full collection of what was just imported would stall every stream.
    return _Server(config, settings, supervisor)


class _Server(uvicorn.Server):
    def __init__(
        self, config: uvicorn.Config, settings: ServerSettings, supervisor: Supervisor
    ) -> None:
        super().__init__(config)
        self._settings = settings
        self._supervisor = supervisor

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        assert sockets is not None
        host, port = sockets[0].getsockname()[:2]
        await super().startup(sockets)
        address = f"[{host}]" if ":" in host else host
        log.info("serving %s at http://%s:%d", self._settings.defaults.model, address, port)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        log.info("draining %d sequences", len(self._supervisor))
        seconds = self._settings.limits.drain_seconds
        asyncio.get_running_loop().call_later(seconds, self._supervisor.close)
        await super().shutdown(sockets)
