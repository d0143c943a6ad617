"""A server that a robustness run starts for itself, on loopback."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from serving import Server, save_tiny_model

__all__ = ["Server", "own_server", "report_faults"]


@contextmanager
def own_server(model: str | None, *flags: str, context_length: int = 8192) -> Iterator[Server]:
    """With no model, a tiny random one, which leaves the CPU to the code around it."""
    with tempfile.TemporaryDirectory() as folder:
        model = model or save_tiny_model(folder, max_position_embeddings=context_length)
        with Server(model, "--threads=1", *flags) as server:
            yield server


def report_faults(server: Server) -> int:
    """Print what the server logged as an error, and count those and its restarts."""
    log = server.log()
    if (first := log.find(" ERROR ")) >= 0:
        print(log[log.rfind("\n", 0, first) + 1 :][:4000])
    errors, restarts = log.count(" ERROR "), int(server.metric("model_restarts_total"))
    print(f"{errors} errors logged, {restarts} restarts of the model process")
    return errors + restarts
