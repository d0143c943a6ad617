"""The model process, which runs the engine for one front end. Its argument is their socket."""

import gc
import os
import pickle
import signal
import socket
import sys
import time
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import TYPE_CHECKING, Any

from handrail.errors import HandrailError
from handrail.runtime.messages import Output
from handrail.server.logs import start_logging
from handrail.server.process.ipc import HEADER, LoadFailed, Ready, Report, frame

if TYPE_CHECKING:
    from handrail.runtime.engine import Engine

_STATS_SECONDS = 0.5


def _listen(link: socket.socket, inbox: SimpleQueue[Any]) -> None:
    """Feed the inbox. The socket closes however the front end dies, and we go with it."""
    try:
        with suppress(OSError), link.makefile("rb") as stream:
            while len(header := stream.read(HEADER.size)) == HEADER.size:
                inbox.put(pickle.loads(stream.read(*HEADER.unpack(header))))
    finally:
        os._exit(0)


def _work(engine: "Engine", link: socket.socket, inbox: SimpleQueue[Any]) -> None:
    outputs: list[Output] = []
    stats_due = 0.0
    while True:
        while not inbox.empty():
            _obey(engine, inbox.get())
        busy = engine.busy
        stats = None
        if not busy or time.monotonic() >= stats_due:
            stats, stats_due = engine.stats(), time.monotonic() + _STATS_SECONDS
        link.sendall(frame(Report(outputs, engine.running_ids() if busy else [], stats)))
        if busy:
            outputs = engine.step()
        else:
            outputs = []
            _obey(engine, inbox.get())


def _obey(engine: "Engine", changes: Any) -> None:
    if changes is not None:  # None only wakes the loop, when a grammar has been compiled.
        for sequence_id in changes.abort:
            engine.abort(sequence_id)
        for request in changes.add:
            engine.add(request)


def main() -> None:
    # Terminals and service managers signal the whole group, while the front end is still draining.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    start_logging("warning")
    link = socket.socket(fileno=int(sys.argv[1]))
    link.set_inheritable(False)
    inbox: SimpleQueue[Any] = SimpleQueue()
    Thread(target=_listen, args=(link, inbox), daemon=True).start()
    config, limits = inbox.get()

    gc.disable()  # It would find nothing among the imports, and take half a second.
    from handrail.runtime.engine import Engine  # Takes seconds, so the listener starts first.

    gc.freeze()  # Each full collection of torch's and transformers' objects would take 0.2 s.
    gc.enable()
    try:
        engine = Engine(config, limits, wake=lambda: inbox.put(None))
    except HandrailError as error:
        link.sendall(frame(LoadFailed(str(error))))
        return
    gc.collect()
    gc.freeze()
    with suppress(ConnectionError):
        link.sendall(frame(Ready(engine.context_length)))
        _work(engine, link, inbox)


if __name__ == "__main__":
    main()
