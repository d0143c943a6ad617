"""A generation as a Responses API object, or as its stream of events."""

from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from itertools import count
from typing import Any

from handrail.chat import Delta
from handrail.errors import RequestError
from handrail.pipeline.reply import Update
from handrail.runtime.messages import Logprob
from handrail.server.generation import Generation
from handrail.server.http.transport import Json, event
from handrail.server.protocols.openai_replies import scored_tokens
from handrail.server.protocols.responses_store import new_secret


class _Item:
    """One item of the output, begun by its first delta."""

    def __init__(self, first: Delta, position: int, secret: str, namespace: str | None) -> None:
        self.first = first
        self.position = position
        self.namespace = namespace
        self.parts: list[str] = []
        self.logprobs: list[Json] = []
        # The prefix of its id, the name of its events, and the field that holds its text.
        if first.kind == "reasoning":
            prefix, self.stream, self.field = "rs", "reasoning_text", "text"
        elif first.kind == "content":
            prefix, self.stream, self.field = "msg", "output_text", "text"
        elif first.custom:
            prefix, self.stream, self.field = "ctc", "custom_tool_call_input", "input"
        else:
            prefix, self.stream, self.field = "fc", "function_call_arguments", "arguments"
        self.id = f"{prefix}_{secret}_{position}"

    def part(self) -> Json:
        part: Json = {"type": self.stream, "text": "".join(self.parts)}
        if self.first.kind == "content":
            part |= {"annotations": [], "logprobs": list(self.logprobs)}
        return part

    def json(self, status: str) -> Json:
        head = {"id": self.id, "status": status}
        if self.first.kind == "call":
            kind = "custom_tool_call" if self.first.custom else "function_call"
            call = {"call_id": self.first.id, **self._name()}
            return {"type": kind, **head, **call, self.field: "".join(self.parts)}
        content = [] if status == "in_progress" else [self.part()]
        if self.first.kind == "reasoning":
            return {"type": "reasoning", **head, "summary": [], "content": content}
        return {"type": "message", **head, "role": "assistant", "content": content}

    def _name(self) -> Json:
        if self.namespace is None:
            return {"name": self.first.text}
        return {"name": self.first.text[len(self.namespace) + 1 :], "namespace": self.namespace}

    def _event(self, name: str, /, **fields: Any) -> Json:
        place = {"item_id": self.id, "output_index": self.position}
        inner = {} if self.first.kind == "call" else {"content_index": 0}
        return {"type": f"response.{name}", **place, **inner, **fields}

    def _text_event(self, step: str, logprobs: list[Json], **fields: Any) -> Json:
        extra: Json = {"logprobs": logprobs} if self.first.kind == "content" else {}
        return self._event(f"{self.stream}.{step}", **fields, **extra)

    def _item_event(self, step: str, status: str) -> Json:
        name = f"response.output_item.{step}"
        return {"type": name, "output_index": self.position, "item": self.json(status)}

    def begin(self) -> Iterator[Json]:
        yield self._item_event("added", "in_progress")
        if self.first.kind != "call":
            yield self._event("content_part.added", part=self.part())

    def add(self, text: str, logprobs: list[Json]) -> Json:
        self.parts.append(text)
        self.logprobs += logprobs
        return self._text_event("delta", logprobs, delta=text)

    def end(self, status: str) -> Iterator[Json]:
        name = self._name() if self.field == "arguments" else {}
        yield self._text_event("done", self.logprobs, **{self.field: "".join(self.parts)}, **name)
        if self.first.kind != "call":
            yield self._event("content_part.done", part=self.part())
        yield self._item_event("done", status)


class ResponseWriter:
    """Gathers deltas into items, and gives the events of doing so.

    `echo` is the settings that the response repeats. `keep` is given the finished response before
    the client is, so that the client can refer to it at once.
    """

    def __init__(
        self,
        generation: Generation,
        echo: Json,
        namespaces: Mapping[str, str],
        keep: Callable[[Json], None] | None,
    ) -> None:
        self._generation = generation
        self._echo = echo
        self._namespaces = namespaces
        self._keep = keep
        self._secret = new_secret()
        self._done: list[Json] = []
        self._item: _Item | None = None
        self._logprobs: list[Logprob] = []  # of the tokens whose text has not been sent

    def whole(self, generation: Generation) -> Json:
        [completion] = generation.completions
        self._logprobs = completion.logprobs[completion.reasoning_tokens :]
        for delta in completion.deltas():
            self._add(delta)
        return dict(self._finish()[-1]["response"])

    async def events(self, generation: Generation) -> AsyncIterator[bytes]:
        numbers = count()

        def written(events: list[Json]) -> bytes:
            numbered = ({**each, "sequence_number": next(numbers)} for each in events)
            return b"".join(event(each, each["type"]) for each in numbered)

        yield written([self._state(name, "in_progress") for name in ("created", "in_progress")])
        try:
            async for updates in generation:
                if events := [each for update in updates for each in self._take(update)]:
                    yield written(events)
        except RequestError as error:
            code = "server_error" if error.status >= 500 else "invalid_prompt"
            failure = {"code": code, "message": str(error)}
            yield written([self._state("failed", "failed", error=failure)])
        else:
            yield written(self._finish())

    def _take(self, update: Update) -> Iterator[Json]:
        self._logprobs += update.output.logprobs
        for delta in update.deltas:
            yield from self._add(delta)
        if update.deltas:
            self._logprobs = []

    def _add(self, delta: Delta) -> list[Json]:
        events: list[Json] = []
        item = self._item
        if item is None or delta.kind == "call" or delta.kind not in ("arguments", item.first.kind):
            events += self._end_item("completed")
            namespace = self._namespaces.get(delta.text) if delta.kind == "call" else None
            item = self._item = _Item(delta, len(self._done), self._secret, namespace)
            events += item.begin()
        if delta.kind != "call" and delta.text:
            events.append(item.add(delta.text, self._scores() if delta.kind == "content" else []))
        return events

    def _scores(self) -> list[Json]:
        logprobs, self._logprobs = self._logprobs, []
        return scored_tokens(self._generation.vocabulary, logprobs)

    def _end_item(self, status: str) -> list[Json]:
        item, self._item = self._item, None
        if item is None:
            return []
        self._done.append(item.json(status))
        return list(item.end(status))

    def _finish(self) -> list[Json]:
        """The last events. The very last holds the whole response."""
        choice = self._generation.completions[0]
        cut = choice.finish_reason == "length"
        status = "incomplete" if cut else "completed"
        events = self._add(Delta("content")) if self._item is None else []
        if self._item is not None:
            self._item.logprobs += self._scores()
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
        last = self._state(status, status, usage=counts, **ending)
        if self._keep is not None:
            self._keep(last["response"])
        return [*events, last]

    def _state(self, name: str, status: str, **fields: Any) -> Json:
        response = {
            "id": f"resp_{self._secret}",
            "object": "response",
            "created_at": self._generation.created,
            "model": self._generation.model,
            "status": status,
            "output": list(self._done),
            **dict.fromkeys(("error", "incomplete_details", "usage")),
            **self._echo,
            **self._generation.warnings,
            **fields,
        }
        return {"type": f"response.{name}", "response": response}
