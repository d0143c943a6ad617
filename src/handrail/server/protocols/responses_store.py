"""Recent responses, kept in memory for `previous_response_id` and `item_reference`."""

import json
import secrets
import threading
from collections import OrderedDict
from typing import Any, NamedTuple

from handrail.chat.messages import GivenMessage
from handrail.errors import RequestError
from handrail.limits import Limits
from handrail.pipeline.refusals import past_limit
from handrail.server.http.transport import Json, to_json

_ENTRY_BYTES = 512
"""What Python needs for an entry, beside its JSON."""
_GONE = "was not stored, or has made way for newer ones: send the items themselves"


class _Entry(NamedTuple):
    """As JSON text, whose size is known, and which no reader can change."""

    history: bytes
    response: bytes

    @property
    def size(self) -> int:
        return len(self.history) + len(self.response) + _ENTRY_BYTES


def new_secret() -> str:
    """What a response's id and its items' ids hold. Unlike the request's id, it is never logged."""
    return secrets.token_hex(16)


class Store:
    """Safe to share by threads. Past its budget, the least recently used response is dropped."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._entries: OrderedDict[str, _Entry] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    def keep(self, history: bytes, response: Json) -> None:
        """`history` is the messages that the response answers, less its `instructions`."""
        entry, budget = _Entry(history, to_json(response)), self._limits.stored_response_bytes
        if entry.size > budget:
            return
        with self._lock:
            self._entries[response["id"]] = entry
            self._size += entry.size
            while self._size > budget:
                self._size -= self._entries.popitem(last=False)[1].size

    def response(self, response_id: str) -> bytes:
        return self._find(response_id, "response_id", 404).response

    def delete(self, response_id: str) -> None:
        self.response(response_id)
        with self._lock:
            if entry := self._entries.pop(response_id, None):
                self._size -= entry.size

    def conversation(self, response_id: str) -> tuple[list[GivenMessage], list[Json]]:
        """The messages that a response answered, and its output items."""
        entry = self._find(response_id, "previous_response_id")
        return json.loads(entry.history), json.loads(entry.response)["output"]

    def resolved(self, items: list[Any]) -> list[Any]:
        """The input items, with each reference replaced by the output item that it names."""
        outputs: dict[str, dict[str, bytes]] = {}
        resolved, size = list(items), 0
        for at, item in enumerate(items):
            if not _is_reference(item):
                continue
            item_id, param = str(item.get("id")), f"input[{at}].id"
            secret = item_id.partition("_")[2].partition("_")[0]
            if secret not in outputs:
                response = json.loads(self._find(f"resp_{secret}", param).response)
                outputs[secret] = {each["id"]: to_json(each) for each in response["output"]}
            if (text := outputs[secret].get(item_id)) is None:
                raise RequestError(_GONE, param)
            if (size := size + len(text)) > self._limits.body_bytes:
                raise past_limit("these items are too large", self._limits, "body_bytes", "input")
            resolved[at] = json.loads(text)
        return resolved

    def _find(self, response_id: str, param: str, status: int = 400) -> _Entry:
        with self._lock:
            if response_id not in self._entries:
                raise RequestError(_GONE, param, status)
            self._entries.move_to_end(response_id)
            return self._entries[response_id]


def _is_reference(item: Any) -> bool:
    if not isinstance(item, dict):
        return False
    return item.get("type") == "item_reference" or item.keys() - {"type"} == {"id"}
