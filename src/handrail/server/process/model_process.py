"""The front end's handle on one model process."""

import asyncio
import pickle
import socket
import subprocess
import sys
from typing import Any

from handrail.errors import HandrailError
from handrail.limits import Limits
from handrail.runtime.config import EngineConfig
from handrail.server.process.ipc import HEADER, Ready, frame

_WORKER = "handrail.server.process.worker"


class StartError(HandrailError):
    """The server or its model process cannot start."""


class ModelProcess:
    """Starts loading the model at once. `ready` waits for it."""

    def __init__(self, config: EngineConfig, limits: Limits) -> None:
        self._link, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                # -P: a file in the working directory must not stand in for a module.
                [sys.executable, "-P", "-m", _WORKER, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )
        self.pid = self._process.pid
        self._link.sendall(frame((config, limits)))
        self._writer: asyncio.StreamWriter | None = None

    async def ready(self) -> Ready:
        self._reader, self._writer = await asyncio.open_unix_connection(sock=self._link)
        message = await self.receive()
        if isinstance(message, Ready):
            return message
        status = await self.end()
        raise StartError(message.reason if message else f"the model process ended ({status})")

    def send(self, message: Any) -> None:
        if self._writer is not None and not self._writer.is_closing():
            self._writer.write(frame(message))

    async def receive(self) -> Any:
        """The next message, or None once the process has died."""
        try:
            header = await self._reader.readexactly(HEADER.size)
            return pickle.loads(await self._reader.readexactly(*HEADER.unpack(header)))
        except (asyncio.IncompleteReadError, ConnectionError):
            return None

    async def end(self) -> str:
        """Make sure that the process is gone, and say how it ended."""
        self._process.kill()
        (self._writer or self._link).close()
        code = await asyncio.to_thread(self._process.wait)
        return f"signal {-code}" if code < 0 else f"status {code}"
