"""OpenAI's Responses API, stateless, mapped onto the internal request."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Literal

from fastapi import Response
from pydantic import Field

from handrail.chat import Tool
from handrail.chat.messages import GivenMessage, read_arguments, read_text
from handrail.chat.tools import expect, read_format
from handrail.errors import RequestError
from handrail.pipeline.job import Conversation, Job
from handrail.server.http.body import Body, Items
from handrail.server.http.transport import Caller, Protocol, respond
from handrail.server.protocols.constraints import FormatHolder, TextFormat
from handrail.server.protocols.fields import Generating
from handrail.server.protocols.responses_output import response_events, whole_response
from handrail.server.protocols.unknown_fields import beyond, judged
from handrail.server.settings import Defaults

protocol = Protocol()

_TEXT_PARTS = ("input_text", "output_text", "text")
_MESSAGE_KEYS = ("type", "id", "status", "role", "content", "phase")


class ReasoningOptions(Body):
    effort: str | None = None


class ResponseTool(Body):
    type: Literal["function", "custom"]
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    format: dict[str, Any] | None = None
    strict: bool | None = None


class ResponsesBody(Generating):
    input: Any = Field(description="A string, or an array of items.")
    instructions: str | None = None
    tools: Items[ResponseTool] = Field([])
    tool_choice: Any = "auto"
    parallel_tool_calls: bool | None = None
    text: FormatHolder = FormatHolder(format=TextFormat(type="text"))
    reasoning: ReasoningOptions = ReasoningOptions()
    # Reasoning comes back in the clear, and is taken back so: there is nothing to encrypt.
    include: Items[Literal["reasoning.encrypted_content"]] = Field([])
    max_output_tokens: int | None = Field(None, ge=1)
    metadata: dict[str, Any] = Field({})
    thinking_budget: int | None = None
    chat_template_kwargs: dict[str, Any] | None = None

    def job(self, defaults: Defaults) -> Job:
        warnings: list[str] = []
        conversation = Conversation(
            _messages(self, warnings),
            [_tool(tool, f"tools[{at}]") for at, tool in enumerate(self.tools)],
            self.tool_choice,
            self.parallel_tool_calls,
            reasoning_effort=self.reasoning.effort,
            thinking_budget=self.thinking_budget,
            chat_template_kwargs=self.chat_template_kwargs,
        )
        limit = self.max_output_tokens
        field_names = {"messages": "input"} | ({"max_tokens": "max_output_tokens"} if limit else {})
        return self.job_for(conversation, defaults, field_names, warnings, max_tokens=limit)


@protocol.post("/v1/responses")
async def responses(body: ResponsesBody, call: Caller) -> Response:
    generation = await call.start(body.job)
    echoed = {"instructions", "tools", "tool_choice", "parallel_tool_calls", "text", "reasoning"}
    echoed |= {"max_output_tokens", "temperature", "top_p", "metadata"}
    settings = body.model_dump(include=echoed, by_alias=True, exclude_none=True)
    settings = {"parallel_tool_calls": True, "temperature": 1.0, "top_p": 1.0} | settings
    return respond(
        generation,
        stream=body.stream,
        events=partial(response_events, settings),
        whole=partial(whole_response, settings),
    )


def _tool(tool: ResponseTool, param: str) -> Tool:
    if tool.type == "function":
        return Tool(tool.name, tool.parameters, tool.description, param=f"{param}.parameters")
    param = f"{param}.format"
    return Tool(tool.name, None, tool.description, True, read_format(tool.format, param), param)


def _messages(body: ResponsesBody, warnings: list[str]) -> list[GivenMessage]:
    items = [{"role": "user", "content": body.input}] if isinstance(body.input, str) else body.input
    if not isinstance(items, list) or not items:
        raise RequestError("must be a string, or an array of at least one item", "input")
    messages: list[GivenMessage] = []
    if body.instructions:
        messages.append({"role": "system", "content": body.instructions})
    for at, item in enumerate(items):
        message = _message(expect(item, Mapping, f"input[{at}]"), f"input[{at}]")
        if "role" in item:
            warnings += judged(beyond(item, _MESSAGE_KEYS), ("input", at))
        if messages and _continues(messages[-1], message):
            calls = message.pop("tool_calls", [])
            messages[-1].setdefault("tool_calls", []).extend(calls)
            messages[-1].update(message)
        else:
            messages.append(message)
    # Templates take one system message, and both of these roles give instructions.
    count = next((at for at, m in enumerate(messages) if m["role"] != "system"), len(messages))
    if count > 1:
        joined = "\n\n".join(message["content"] for message in messages[:count])
        messages[:count] = [{"role": "system", "content": joined}]
    return messages


def _continues(last: GivenMessage, message: GivenMessage) -> bool:
    """One turn of the assistant is a series of items: reasoning, then text, then calls."""
    if not last["role"] == message["role"] == "assistant" or "reasoning_content" in message:
        return False
    return "content" not in message or "content" not in last


def _message(item: Mapping[str, Any], param: str) -> GivenMessage:
    def text(key: str) -> str:
        return str(expect(item.get(key), str, f"{param}.{key}"))

    def parts(key: str, kinds: tuple[str, ...] = _TEXT_PARTS) -> str:
        return read_text(item.get(key), f"{param}.{key}", kinds)

    kind = item.get("type") or "message"
    if kind == "message":
        role = item.get("role")
        if role not in ("system", "developer", "user", "assistant"):
            raise RequestError("must be system, developer, user or assistant", f"{param}.role")
        return {"role": "system" if role == "developer" else role, "content": parts("content")}
    if kind == "reasoning":
        thought = parts("content", ("reasoning_text",)) or parts("summary", ("summary_text",))
        return {"role": "assistant", "reasoning_content": thought}
    if kind == "function_call":
        arguments = read_arguments(item.get("arguments"), f"{param}.arguments")
        call = {"id": text("call_id"), "function": {"name": text("name"), "arguments": arguments}}
        return {"role": "assistant", "tool_calls": [call]}
    if kind == "custom_tool_call":
        custom = {"name": text("name"), "input": text("input")}
        call = {"id": text("call_id"), "type": "custom", "custom": custom}
        return {"role": "assistant", "tool_calls": [call]}
    if kind in ("function_call_output", "custom_tool_call_output"):
        return {"role": "tool", "tool_call_id": text("call_id"), "content": parts("output")}
    raise RequestError("only messages, reasoning, calls and outputs are supported", f"{param}.type")
