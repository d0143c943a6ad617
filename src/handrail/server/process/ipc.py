"""Messages between the front end and the model process: pickles on a private socket pair."""

import pickle
import struct
from dataclasses import dataclass
from typing import Any

from handrail.runtime.messages import EngineStats, Output, Request

HEADER = struct.Struct("!Q")


def frame(message: Any) -> bytes:
    payload = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return HEADER.pack(len(payload)) + payload


@dataclass
class Changes:
    """To the model process. Aborts are carried out first."""

    abort: list[str]
    add: list[Request]


@dataclass
class Ready:
    context_length: int


@dataclass
class LoadFailed:
    """The model cannot be loaded."""

    reason: str


@dataclass
class Report:
    """From the model process, between steps."""

    outputs: list[Output]
    running: list[str]
    """The sequences that the next step may touch: the suspects, should the process die in it."""
    stats: EngineStats | None
