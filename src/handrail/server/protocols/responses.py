"""OpenAI's `/v1/responses`."""

import re
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

from fastapi import Response
from pydantic import Field, model_validator

from handrail.chat import Tool
from handrail.chat.formats import NAME
from handrail.chat.messages import GivenMessage
from handrail.chat.tools import expect, function_tool, read_format
from handrail.errors import RequestError
from handrail.pipeline.job import Conversation, Job
from handrail.server.http.body import Body, Items
from handrail.server.http.transport import Exchange, Json, Protocol, respond, to_json
from handrail.server.protocols.constraints import JsonFormat, ToolSchema
from handrail.server.protocols.fields import Generating
from handrail.server.protocols.responses_input import (
    add_items,
    full_name,
    item_warnings,
    with_instructions,
)
from handrail.server.protocols.responses_output import ResponseWriter
from handrail.server.protocols.responses_store import Store
from handrail.server.protocols.unknown_fields import built_in_tool, ignored
from handrail.server.service import Service
from handrail.server.settings import Defaults

protocol = Protocol()

_TOOL_TYPES = ("function", "custom", "namespace")
_LOGPROBS = "message.output_text.logprobs"
# Reasoning comes back in the clear, and is taken back so: there is nothing to encrypt.
_INCLUDED = (_LOGPROBS, "reasoning.encrypted_content")
_ECHOED = {"instructions", "parallel_tool_calls", "max_output_tokens", "previous_response_id"}
_ECHOED |= {"temperature", "top_p", "top_logprobs", "store"}
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


class ReasoningOptions(Body):
    effort: str | None = None


class ResponseTool(Body):
    """A function, a custom tool or a namespace of them. Of any other, only the type is read."""

    type: str
    name: str | None = None
    description: str | None = None
    parameters: ToolSchema = None
    format: dict[str, Any] | None = None
    strict: bool | None = None
    tools: Items["ResponseTool"] | None = None

    @model_validator(mode="before")
    @classmethod
    def _skip_built_in(cls, data: Any) -> Any:
        built_in = isinstance(data, dict) and data.get("type") not in _TOOL_TYPES
        return {"type": data.get("type")} if built_in else data

    def echo(self) -> Json:
        echoed = self.model_dump(include={"type", "name", "description"}, exclude_none=True)
        if self.type == "namespace":
            return {"description": "", **echoed, "tools": _echoed_tools(self.tools or [])}
        if self.type == "function":
            schema = self.parameters if isinstance(self.parameters, dict) else None
            return echoed | {"parameters": schema, "strict": self.strict}
        if grammar := read_format(self.format, "format"):
            rule = {"type": "grammar", "syntax": grammar.kind, "definition": grammar.source}
            return echoed | {"format": rule}
        return echoed


def _echoed_tools(tools: list[ResponseTool]) -> list[Json]:
    return [tool.echo() for tool in tools if tool.type in _TOOL_TYPES]


def _echoed_choice(choice: Any) -> Any:
    """Chat completions nest the details under the type's name. Here they are flat."""
    if not isinstance(choice, dict):
        return choice
    kind = choice.get("type") or "function"
    return choice.get(kind, choice) | {"type": kind}


class ResponsesBody(Generating):
    input: Any = Field(None, description="A string, or an array of items.")
    instructions: str | None = None
    previous_response_id: str | None = None
    store: bool = True
    tools: Items[ResponseTool] = Field([])
    tool_choice: Any = "auto"
    parallel_tool_calls: bool | None = None
    reasoning: ReasoningOptions = ReasoningOptions()
    include: Items[str] = Field([])
    top_logprobs: int | None = None
    max_output_tokens: int | None = Field(None, ge=1)
    metadata: dict[str, Any] = Field({})
    thinking_budget: int | None = None
    chat_template_kwargs: dict[str, Any] | None = None

    def echo(self) -> dict[str, Any]:
        """The settings that a response repeats, in OpenAI's types however they were given."""
        defaults = {"parallel_tool_calls": True, "temperature": 1.0, "top_p": 1.0}
        form, given = {"type": "text"}, self.text and self.text.format
        if isinstance(given, JsonFormat):
            form = {"type": "json_object"}
            if isinstance(given.schema_, dict):
                flat = given.model_dump(by_alias=True, exclude_none=True)
                form = {"name": "response", **flat, "type": "json_schema"}
        effort = self.reasoning.effort
        return {
            **defaults,
            **self.model_dump(include=_ECHOED, exclude_none=True),
            "tools": _echoed_tools(self.tools),
            "tool_choice": _echoed_choice(self.tool_choice),
            "text": {"format": form},
            "reasoning": {"effort": effort if effort in _EFFORTS else None},
            "metadata": {
                key: value if isinstance(value, str) else to_json(value).decode()
                for key, value in self.metadata.items()
            },
        }


class _Reading:
    """Reads one body into a job, and notes what its response will need."""

    def __init__(self, body: ResponsesBody, store: Store) -> None:
        self._body = body
        self._store = store
        self._warnings: list[str] = []
        self.history = b""
        self.namespaces: dict[str, str] = {}
        """By the full name of each tool that has one."""

    def job(self, defaults: Defaults) -> Job:
        body, limit = self._body, self._body.max_output_tokens
        conversation = Conversation(
            with_instructions(body.instructions, self._messages()),
            list(self._tools(body.tools, "tools")),
            _tool_choice(body.tool_choice),
            body.parallel_tool_calls,
            reasoning_effort=body.reasoning.effort,
            thinking_budget=body.thinking_budget,
            chat_template_kwargs=body.chat_template_kwargs,
        )
        self._warnings += [ignored(f"include {x}") for x in body.include if x not in _INCLUDED]
        logprobs = body.top_logprobs or (0 if _LOGPROBS in body.include else None)
        names = {"messages": "input", "logprobs": "top_logprobs"}
        names |= {"max_tokens": "max_output_tokens"} if limit else {}
        return body.job_for(
            conversation, defaults, names, self._warnings, max_tokens=limit, logprobs=logprobs
        )

    def _messages(self) -> list[GivenMessage]:
        body, items = self._body, self._body.input
        messages: list[GivenMessage] = []
        if body.previous_response_id:
            messages, output = self._store.conversation(body.previous_response_id)
            add_items(messages, output)
            items = items or []
        items = [{"role": "user", "content": items}] if isinstance(items, str) else items
        if not isinstance(items, list) or not (items or messages):
            raise RequestError("must be a string, or an array of at least one item", "input")
        add_items(messages, self._store.resolved(items))
        self._warnings += item_warnings(items)
        self.history = to_json(messages) if body.store else b""
        return messages

    def _tools(
        self, tools: list[ResponseTool], field: str, namespace: str | None = None
    ) -> Iterator[Tool]:
        for at, tool in enumerate(tools):
            param, description = f"{field}[{at}]", tool.description
            if tool.type not in _TOOL_TYPES:
                self._warnings.append(built_in_tool(param, tool.type))
                continue
            name = full_name(namespace, expect(tool.name, str, f"{param}.name"))
            if namespace:
                self.namespaces[name] = namespace
            if tool.type == "namespace":
                if not re.fullmatch(NAME, name):  # before each of its tools repeats it
                    raise RequestError("cannot begin the name of a tool", f"{param}.name")
                yield from self._tools(tool.tools or [], f"{param}.tools", name)
            elif tool.type == "function":
                yield function_tool(name, tool.parameters, description, f"{param}.parameters")
            else:
                param = f"{param}.format"
                yield Tool(name, None, description, True, read_format(tool.format, param), param)


def _tool_choice(choice: Any) -> Any:
    """The choice, with each tool in it under its full name."""

    def named(tool: Any) -> Any:
        if isinstance(tool, dict) and tool.get("namespace") and "name" in tool:
            return tool | {"name": full_name(tool["namespace"], tool["name"])}
        return tool

    if isinstance(choice, dict) and isinstance(choice.get("tools"), list):
        return choice | {"tools": list(map(named, choice["tools"]))}
    return named(choice)


@cache
def _store(service: Service) -> Store:
    return Store(service.limits)


@protocol.post("/v1/responses")
async def create_response(body: ResponsesBody, exchange: Exchange) -> Response:
    store = _store(exchange.service)
    reading = _Reading(body, store)
    generation = await exchange.start(reading.job)
    keep = partial(store.keep, reading.history) if body.store else None
    writer = ResponseWriter(generation, body.echo(), reading.namespaces, keep)
    return respond(generation, body.stream, writer.events, writer.whole)


@protocol.get("/v1/responses/{response_id}")
async def retrieve_response(response_id: str, exchange: Exchange) -> Response:
    return Response(_store(exchange.service).response(response_id), media_type="application/json")


@protocol.delete("/v1/responses/{response_id}")
async def delete_response(response_id: str, exchange: Exchange) -> dict[str, Any]:
    _store(exchange.service).delete(response_id)
    return {"id": response_id, "object": "response", "deleted": True}
