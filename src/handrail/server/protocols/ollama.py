"""Ollama's API: chat, generate, and what its clients ask about the model."""

import hashlib
import json
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Literal

from fastapi import Response
from pydantic import Field

from handrail.chat import Delta, ToolCall
from handrail.chat.images import image_part
from handrail.chat.messages import GivenMessage
from handrail.chat.tools import INPUT
from handrail.errors import RequestError
from handrail.pipeline.job import Conversation, Job, RawPrompts
from handrail.runtime.messages import Logprob
from handrail.server.generation import Generation
from handrail.server.http.body import Body, Items
from handrail.server.http.errors import error_body
from handrail.server.http.transport import JSON_LINES, Exchange, Json, Protocol, respond
from handrail.server.protocols.fields import Generating
from handrail.server.protocols.openai_replies import scored_tokens
from handrail.server.settings import Defaults

protocol = Protocol(lambda error: {"error": error_body(error)["error"]["message"]})

_API_VERSION = "0.12.11"
"""Clients compare this with the release of Ollama that brought a feature: here, logprobs."""
_MOST_PAIRED = 256
"""Calls of one message among which a result looks for its own: the search is linear."""
_SAMPLING_NAMES = {"num_predict": "max_tokens", "repeat_penalty": "repetition_penalty"}


class OllamaOptions(Body):
    num_predict: int | None = Field(default=None, description="A negative number is no limit.")
    seed: int | None = Field(default=None, description="A negative number is no seed.")
    temperature: float | None = None
    top_k: int | None = Field(default=None, strict=False)  # Ollama takes 40.0 too.
    top_p: float | None = None
    min_p: float | None = None
    repeat_penalty: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    stop: Items[str] | None = None


class _OllamaBody(Generating):
    stream: bool | None = True
    options: OllamaOptions = OllamaOptions()
    think: bool | str | None = None
    logprobs: bool | None = None
    top_logprobs: int | None = None

    def _conversation(self, messages: list[GivenMessage], **fields: Any) -> Conversation:
        effort = self.think if isinstance(self.think, str) else None
        thinking = None if self.think is None else bool(self.think)
        return Conversation(messages, thinking=thinking, reasoning_effort=effort, **fields)

    def _job(self, source: Conversation | RawPrompts, defaults: Defaults, field: str) -> Job:
        sampling = {"logprobs": (self.top_logprobs or 0) if self.logprobs else None}
        names = {"messages": field, "logprobs": "top_logprobs"}
        for option in self.options.model_fields_set.intersection(OllamaOptions.model_fields):
            name, value = _SAMPLING_NAMES.get(option, option), getattr(self.options, option)
            if option not in ("num_predict", "seed") or value >= 0:
                sampling[name], names[name] = value, f"options.{option}"
        return self.job_for(source, defaults, names, (), **sampling)


class OllamaMessage(Body):
    role: Literal["system", "user", "assistant", "tool"]
    content: str = ""
    images: Items[str] = Field([])
    thinking: str | None = None
    tool_calls: Items[Json] = Field([])
    tool_name: str | None = None
    tool_call_id: str | None = None


class OllamaChatBody(_OllamaBody):
    messages: Items[OllamaMessage] = Field([])
    tools: Items[Json] | None = None

    def job(self, defaults: Defaults) -> Job:
        last = self.messages[-1]
        prefilled = last.role == "assistant" and bool(last.content) and not last.tool_calls
        conversation = self._conversation(
            _with_call_ids(self.messages), tools=self.tools, continue_final_message=prefilled
        )
        return self._job(conversation, defaults, "messages")


class GenerateBody(_OllamaBody):
    prompt: str = ""
    system: str | None = None
    images: Items[str] = Field([])
    raw: bool | None = None

    def job(self, defaults: Defaults) -> Job:
        if self.raw:
            if self.system or self.images:
                raise RequestError("cannot be used with raw", "system" if self.system else "images")
            return self._job(RawPrompts([self.prompt]), defaults, "prompt")
        system = [{"role": "system", "content": self.system}] if self.system else []
        messages: list[GivenMessage] = [
            *system,
            {"role": "user", "content": _content(self.prompt, self.images, "images")},
        ]
        return self._job(self._conversation(messages), defaults, "prompt")


def _content(text: str, images: list[str], param: str) -> str | list[Json]:
    """The images, which are bare base64, come before the text."""
    parts = [image_part(f"data:;base64,{data}", f"{param}[{at}]") for at, data in enumerate(images)]
    return [*parts, {"type": "text", "text": text}] if parts else text


def _with_call_ids(given: list[OllamaMessage]) -> list[GivenMessage]:
    """Calls may have no ids here. A result then answers the first open call of its tool."""
    messages: list[GivenMessage] = []
    unanswered: dict[str, Any] = {}  # the tool's name, by the call's id
    for at, each in enumerate(given):
        content = _content(each.content, each.images, f"messages[{at}].images")
        message: GivenMessage = {"role": each.role, "content": content}
        if each.role == "assistant":
            calls = [{"id": f"call_{at}_{i}", **call} for i, call in enumerate(each.tool_calls)]
            message |= {"reasoning_content": each.thinking, "tool_calls": calls}
            unanswered = {str(call["id"]): _tool_name(call) for call in calls[:_MOST_PAIRED]}
        elif each.role == "tool":
            fitting = (key for key, name in unanswered.items() if each.tool_name in (None, name))
            call_id = each.tool_call_id or next(fitting, "")
            unanswered.pop(call_id, None)
            message |= {"tool_call_id": call_id, "name": each.tool_name}
        messages.append(message)
    return messages


def _tool_name(call: Json) -> Any:
    return call["function"].get("name") if isinstance(call.get("function"), dict) else None


class _Writer:
    """Chat's replies hold a `message`, and generate's a `response`."""

    def __init__(self, is_chat: bool) -> None:
        self._is_chat = is_chat
        self._began = time.perf_counter_ns()

    async def answer(
        self, body: _OllamaBody, exchange: Exchange, is_empty: bool
    ) -> Response | Json:
        if is_empty:  # How Ollama's clients ask for a model to be loaded.
            part = self._part(exchange.service.defaults.model, [])
            return part | {"done": True, "done_reason": "load"}
        generation = await exchange.start(body.job)
        return respond(generation, body.stream, self._lines, self._whole, JSON_LINES)

    def _whole(self, generation: Generation) -> Json:
        [completion] = generation.completions
        part = self._part(generation.model, completion.deltas())
        return self._last(generation, part | _logprobs(generation, completion.logprobs))

    async def _lines(self, generation: Generation) -> AsyncIterator[bytes]:
        async for updates in generation:
            deltas = [delta for update in updates for delta in update.deltas]
            scores = _logprobs(generation, [x for each in updates for x in each.output.logprobs])
            if scores or any(delta.kind in ("content", "reasoning") for delta in deltas):
                yield JSON_LINES.frame(self._part(generation.model, deltas) | scores)
        yield JSON_LINES.frame(self._last(generation, self._part(generation.model, [])))

    def _part(self, model: str, deltas: list[Delta]) -> Json:
        text, thought = (
            "".join(delta.text for delta in deltas if delta.kind == kind)
            for kind in ("content", "reasoning")
        )
        said: Json = {"role": "assistant", "content": text} if self._is_chat else {"response": text}
        said |= {"thinking": thought} if thought else {}
        head = {"model": model, "created_at": datetime.now(UTC).isoformat(), "done": False}
        return head | ({"message": said} if self._is_chat else said)

    def _last(self, generation: Generation, part: Json) -> Json:
        """Arguments are objects here, so calls come at the end, and one that was cut does not."""
        [completion], usage = generation.completions, generation.usage
        if calls := list(_whole_calls(completion.tool_calls)):
            part["message"]["tool_calls"] = calls
        ending = {
            "done": True,
            "done_reason": "length" if completion.finish_reason == "length" else "stop",
            "total_duration": time.perf_counter_ns() - self._began,
            "prompt_eval_count": usage.prompt_tokens,
            "eval_count": usage.completion_tokens,
        }
        steered = {"steered": True} if completion.steered else {}
        return part | ending | generation.warnings | steered


def _whole_calls(calls: list[ToolCall]) -> Iterator[Json]:
    for call in calls:
        with suppress(ValueError):  # The token limit cut its arguments off.
            arguments = {INPUT: call.arguments} if call.custom else json.loads(call.arguments)
            yield {"id": call.id, "function": {"name": call.name, "arguments": arguments}}


def _logprobs(generation: Generation, logprobs: list[Logprob]) -> Json:
    return {"logprobs": scored_tokens(generation.vocabulary, logprobs)} if logprobs else {}


@protocol.post("/api/chat", response_model=None)
async def chat(body: OllamaChatBody, exchange: Exchange) -> Response | Json:
    return await _Writer(is_chat=True).answer(body, exchange, not body.messages)


@protocol.post("/api/generate", response_model=None)
async def generate(body: GenerateBody, exchange: Exchange) -> Response | Json:
    return await _Writer(is_chat=False).answer(body, exchange, not (body.prompt or body.images))


def _model(exchange: Exchange) -> Json:
    name = exchange.service.defaults.model
    return {
        "name": name,
        "model": name,
        "modified_at": datetime.fromtimestamp(exchange.service.created, UTC).isoformat(),
        "size": 0,
        "digest": hashlib.sha256(name.encode()).hexdigest(),
        "details": {"format": "safetensors", "family": "", "parameter_size": ""},
    }


@protocol.get("/api/tags")
@protocol.get("/api/ps")
async def list_ollama_models(exchange: Exchange) -> Json:
    return {"models": [_model(exchange)]}


class ShowBody(Body):
    model: str | None = None


@protocol.post("/api/show")
async def show(body: ShowBody, exchange: Exchange) -> Json:
    """The model that is served, which answers to any name."""
    service = exchange.service
    # Clients look up the context length under the name of the architecture.
    info = {
        "general.architecture": "model",
        "model.context_length": service.admission.context_length,
    }
    optional = {"thinking": service.chat.reasoning, "vision": service.reads_images}
    capabilities = ["completion", "tools", *(name for name, has in optional.items() if has)]
    return _model(exchange) | {"model_info": info, "capabilities": capabilities, "template": ""}


@protocol.get("/api/version")
async def version() -> Json:
    return {"version": _API_VERSION}
