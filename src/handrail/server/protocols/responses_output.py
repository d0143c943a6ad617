"""A generation as a Responses API object, or as its stream of events."""

from collections.abc import AsyncIterator, Iterator
from itertools import count
from typing import Any

from handrail.chat import Delta
from handrail.errors import RequestError
from handrail.server.generation import Generation
from handrail.server.http.transport import event

Json = dict[str, Any]


class _Item:
    """One item of the output, begun by its first delta."""

    def __init__(self, first: Delta, position: int, generation: Generation) -> None:
        self.first = first
        self.position = position
        self.parts: list[str] = []
        # The prefix of its id, the name of its events, and the field that holds its text.
        if first.kind == "reasoning":
            prefix, self.stream, self.field = "rs", "reasoning_text", "text"
        elif first.kind == "content":
            prefix, self.stream, self.field = "msg", "output_text", "text"
        elif first.custom:
            prefix, self.stream, self.field = "ctc", "custom_tool_call_input", "input"
        else:
            prefix, self.stream, self.field = "fc", "function_call_arguments", "arguments"
        self.id = f"{prefix}_{generation.id}_{position}"

    def part(self) -> Json:
        extra: Json = {"annotations": [], "logprobs": []} if self.first.kind == "content" else {}
        return {"type": self.stream, "text": "".join(self.parts), **extra}

    def json(self, status: str) -> Json:
        head = {"id": self.id, "status": status}
        if self.first.kind == "call":
            kind = "custom_tool_call" if self.first.custom else "function_call"
            call = {"call_id": self.first.id, "name": self.first.text}
            return {"type": kind, **head, **call, self.field: "".join(self.parts)}
        content = [] if status == "in_progress" else [self.part()]
        if self.first.kind == "reasoning":
            return {"type": "reasoning", **head, "summary": [], "content": content}
        return {"type": "message", **head, "role": "assistant", "content": content}

    def _event(self, name: str, /, **fields: Any) -> Json:
        place = {"item_id": self.id, "output_index": self.position}
        inner = {} if self.first.kind == "call" else {"content_index": 0}
        return {"type": f"response.{name}", **place, **inner, **fields}

    def _text_event(self, step: str, **fields: Any) -> Json:
        extra: Json = {"logprobs": []} if self.first.kind == "content" else {}
        return self._event(f"{self.stream}.{step}", **fields, **extra)

    def _item_event(self, step: str, status: str) -> Json:
        name = f"response.output_item.{step}"
        return {"type": name, "output_index": self.position, "item": self.json(status)}

    def begin(self) -> Iterator[Json]:
        yield self._item_event("added", "in_progress")
        if self.first.kind != "call":
            yield self._event("content_part.added", part=self.part())

    def add(self, text: str) -> Json:
        self.parts.append(text)
        return self._text_event("delta", delta=text)

    def end(self, status: str) -> Iterator[Json]:
        name = {"name": self.first.text} if self.field == "arguments" else {}
        yield self._text_event("done", **{self.field: "".join(self.parts)}, **name)
        if self.first.kind != "call":
            yield self._event("content_part.done", part=self.part())
        yield self._item_event("done", status)


class _Output:
    """Gathers deltas into items, and gives the events of doing so."""

    def __init__(self, settings: Json, generation: Generation) -> None:
        self._settings = settings
        self._generation = generation
        self._done: list[Json] = []
        self._item: _Item | None = None

    def add(self, delta: Delta) -> list[Json]:
        events: list[Json] = []
        item = self._item
        if item is None or delta.kind == "call" or delta.kind not in ("arguments", item.first.kind):
            events += self._end_item("completed")
            item = self._item = _Item(delta, len(self._done), self._generation)
            events += item.begin()
        if delta.kind != "call" and delta.text:
            events.append(item.add(delta.text))
        return events

    def _end_item(self, status: str) -> list[Json]:
        item, self._item = self._item, None
        if item is None:
            return []
        self._done.append(item.json(status))
        return list(item.end(status))

    def finish(self) -> list[Json]:
        """The last events. The very last holds the whole response."""
        choice = self._generation.completions[0]
        cut = choice.finish_reason == "length"
        status = "incomplete" if cut else "completed"
        events = self.add(Delta("content")) if self._item is None else []
        events += self._end_item("completed" if choice.steered else status)
        usage = self._generation.usage
        counts = {
            "input_tokens": usage.prompt_tokens,
            "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": usage.completion_tokens,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
            "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        }
        ending: Json = {"steered": True} if choice.steered else {}
        if cut:
            ending["incomplete_details"] = {"reason": "max_output_tokens"}
        return [*events, self.state(status, status, usage=counts, **ending)]

    def state(self, name: str, status: str, **fields: Any) -> Json:
        response = {
            "id": f"resp_{self._generation.id}",
            "object": "response",
            "created_at": self._generation.created,
            "model": self._generation.model,
            "status": status,
            "output": list(self._done),
            "store": False,
            **dict.fromkeys(("error", "incomplete_details", "usage")),
            **self._settings,
            **self._generation.warnings,
            **fields,
        }
        return {"type": f"response.{name}", "response": response}


def whole_response(settings: Json, generation: Generation) -> Json:
    output = _Output(settings, generation)
    for delta in generation.completions[0].deltas():
        output.add(delta)
    return dict(output.finish()[-1]["response"])


async def response_events(settings: Json, generation: Generation) -> AsyncIterator[bytes]:
    output = _Output(settings, generation)
    numbers = count()

    def written(events: list[Json]) -> bytes:
        return b"".join(event({**e, "sequence_number": next(numbers)}, e["type"]) for e in events)

    yield written([output.state(name, "in_progress") for name in ("created", "in_progress")])
    try:
        async for updates in generation:
            deltas = [delta for update in updates for delta in update.deltas]
            if deltas:
                yield written([each for delta in deltas for each in output.add(delta)])
    except RequestError as error:
        code = "server_error" if error.status >= 500 else "invalid_prompt"
        failure = {"code": code, "message": str(error)}
        yield written([output.state("failed", "failed", error=failure)])
    else:
        yield written(output.finish())
