"""Connections that send nothing must not use up the files that others need to connect."""

import asyncio
import resource
from collections import OrderedDict
from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol

from handrail.limits import Limits

_SPARE_FILES = 64
"""For the model process's socket, imports, and connections accepted but not yet counted."""


def _capacity(limits: Limits) -> int:
    """The connections that this process can hold, once it has asked for the files."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    files = limits.connections + _SPARE_FILES
    if hard != resource.RLIM_INFINITY:
        files = min(files, hard)
    if 0 <= soft < files:
        resource.setrlimit(resource.RLIMIT_NOFILE, (files, hard))
    return max(files - _SPARE_FILES, 1)


def connection_class(limits: Limits) -> type[asyncio.Protocol]:
    """uvicorn's HTTP/1.1 protocol, with a deadline for headers and a bound on connections.

    At the bound, a newcomer displaces the connection that has kept the server waiting longest.
    One whose request is being answered is never displaced: `queue_length` bounds those. The parser
    is h11, since httptools buffers headers without end.
    """
    capacity = _capacity(limits)
    by_silence: OrderedDict[Any, None] = OrderedDict()  # the longest silent first

    class Connection(H11Protocol):
        _header_timer: asyncio.TimerHandle | None = None

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            for _ in range(len(by_silence)):
                if len(by_silence) < capacity:
                    break
                oldest, _ = by_silence.popitem(last=False)
                if oldest._is_being_answered():
                    by_silence[oldest] = None
                else:
                    oldest.transport.abort()
            by_silence[self] = None
            self._time_headers()

        def data_received(self, data: bytes) -> None:
            cycle = self.cycle
            super().data_received(data)
            if self in by_silence:
                by_silence.move_to_end(self)
            if self.cycle is not cycle:  # The headers are complete.
                self._stop_timer()
            elif cycle is None or cycle.response_complete:
                self._time_headers()

        def connection_lost(self, exc: Exception | None) -> None:
            by_silence.pop(self, None)
            self._stop_timer()
            super().connection_lost(exc)

        def _is_being_answered(self) -> bool:
            cycle = self.cycle
            if self.transport.get_write_buffer_size():
                return True
            return cycle is not None and not cycle.more_body and not cycle.response_complete

        def _time_headers(self) -> None:
            if self._header_timer is None:
                self._header_timer = self.loop.call_later(
                    limits.stall_seconds, self.transport.close
                )

        def _stop_timer(self) -> None:
            if self._header_timer is not None:
                self._header_timer.cancel()
                self._header_timer = None

    return Connection
