"""Anthropic's Messages API, mapped onto the internal request."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from fastapi import Response
from pydantic import Field

from handrail.chat import Tool
from handrail.chat.messages import Message, read_text
from handrail.chat.tools import expect
from handrail.errors import RequestError
from handrail.pipeline.job import Conversation, Job
from handrail.server.http.body import Body
from handrail.server.http.transport import Caller, Protocol, respond
from handrail.server.protocols.anthropic_output import message_error, message_events, whole_message
from handrail.server.protocols.fields import ConstraintFields, Items, Spelling
from handrail.server.settings import Defaults

protocol = Protocol(message_error)

_BLOCKS = {
    "system": ("text",),
    "user": ("text", "tool_result"),
    "assistant": ("text", "thinking", "tool_use"),
}


class InputMessage(Body):
    role: Literal["user", "assistant", "system"]
    content: Any = Field(description="A string, or an array of content blocks.")


class MessagesTool(Body):
    type: Literal["custom"] = "custom"
    name: str
    description: str | None = None
    input_schema: dict[str, Any]


class MessagesToolChoice(Body):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str | None = None
    disable_parallel_tool_use: bool | None = None


class Thinking(Body):
    unsupported: ClassVar[dict[str, tuple[Any, ...]]] = {"display": ("summarized",)}
    type: Literal["enabled", "disabled", "adaptive"] = "adaptive"
    budget_tokens: int | None = Field(default=None, ge=0)


class OutputFormat(Body):
    type: Literal["json_schema"]
    json_schema: dict[str, Any] | bool = Field(alias="schema")


class OutputConfig(Body):
    format: OutputFormat | None = None
    effort: str | None = None


class CountBody(ConstraintFields):
    unsupported: ClassVar[dict[str, tuple[Any, ...]]] = {
        "container": (),
        "mcp_servers": ([],),
        "context_management": ({},),
    }
    model: str | None = None
    messages: Items[InputMessage] = Field(min_length=1)
    system: Any = Field(None, description="A string, or an array of text blocks.")
    tools: Items[MessagesTool] = Field([])
    tool_choice: MessagesToolChoice = MessagesToolChoice()
    thinking: Thinking = Thinking()
    output_config: OutputConfig = OutputConfig()
    output_format: OutputFormat | None = None
    chat_template_kwargs: dict[str, Any] | None = None

    def spellings(self) -> list[Spelling]:
        forms = {"output_config.format": self.output_config.format}
        forms["output_format"] = None if self.output_config.format else self.output_format
        return [(name, "json_schema", form and form.json_schema) for name, form in forms.items()]

    def job(self, defaults: Defaults) -> Job:
        sampled = {"max_tokens", "temperature", "top_p", "top_k", "seed", "finish_within_limit"}
        sampling = self.model_dump(include=sampled) | {
            "stop": getattr(self, "stop_sequences", None)
        }
        return self.job_for(_conversation(self), defaults, {"stop": "stop_sequences"}, **sampling)


class MessagesBody(CountBody):
    max_tokens: int = Field(ge=1)
    stop_sequences: Items[str] | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    seed: int | None = None
    stream: bool = False


@protocol.post("/v1/messages")
async def messages(body: MessagesBody, call: Caller) -> Response:
    call.service.check_model(body.model)
    generation = await call.start(body.job)
    return respond(generation, stream=body.stream, events=message_events, whole=whole_message)


@protocol.post("/v1/messages/count_tokens")
async def count_tokens(body: CountBody, call: Caller) -> dict[str, int]:
    call.service.check_model(body.model)
    return {"input_tokens": await call.service.count_tokens(body.job, call.lane)}


def _conversation(body: CountBody) -> Conversation:
    system = read_text(body.system, "system")
    conversation = [{"role": "system", "content": system}] if system else []
    for at, message in enumerate(body.messages):
        conversation += _messages(message, f"messages[{at}].content")
    last = conversation[-1]
    prefilled = last["role"] == "assistant" and not last["tool_calls"]
    if prefilled and not last["content"]:
        conversation.pop()
    serial = body.tool_choice.disable_parallel_tool_use
    return Conversation(
        conversation,
        [
            Tool(t.name, t.input_schema, t.description, param=f"tools[{at}].input_schema")
            for at, t in enumerate(body.tools)
        ],
        _tool_choice(body.tool_choice),
        parallel_tool_calls=None if serial is None else not serial,
        thinking={"enabled": True, "disabled": False}.get(body.thinking.type),
        thinking_budget=body.thinking.budget_tokens,
        reasoning_effort=body.output_config.effort,
        continue_final_message=prefilled and bool(last["content"]),
        chat_template_kwargs=body.chat_template_kwargs,
    )


def _tool_choice(choice: MessagesToolChoice) -> str | dict[str, Any]:
    if choice.type != "tool":
        return "required" if choice.type == "any" else choice.type
    return {"type": "function", "name": expect(choice.name, str, "tool_choice.name")}


def _messages(message: InputMessage, param: str) -> list[Message]:
    """Tool results, which are messages of their own inside, and then the message itself."""
    content = message.content
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    if not isinstance(blocks, list):
        raise RequestError("must be a string or an array of blocks", param)
    found: dict[str, list[Any]] = {"text": [], "thinking": [], "tool_use": [], "tool_result": []}
    for at, block in enumerate(blocks):
        kind = expect(block, Mapping, f"{param}[{at}]").get("type")
        if kind not in _BLOCKS[message.role]:
            kinds = ", ".join(_BLOCKS[message.role])
            raise RequestError(f"must be one of {kinds}", f"{param}[{at}].type")
        found[kind].append(_block(block, f"{param}[{at}]"))
    if found["tool_result"] and not found["text"]:
        return found["tool_result"]
    itself = {
        "role": message.role,
        "content": "\n".join(found["text"]),
        "reasoning_content": "\n".join(found["thinking"]),
        "tool_calls": found["tool_use"],
    }
    return [*found["tool_result"], itself]


def _block(block: Mapping[str, Any], param: str) -> Any:
    def field(key: str, kind: type = str) -> Any:
        return expect(block.get(key), kind, f"{param}.{key}")

    if block["type"] == "tool_use":
        function = {"name": field("name"), "arguments": field("input", Mapping)}
        return {"id": field("id"), "function": function}
    if block["type"] == "tool_result":
        text = read_text(block.get("content"), f"{param}.content")
        text = f"Error: {text}" if block.get("is_error") else text
        return {"role": "tool", "tool_call_id": field("tool_use_id"), "content": text}
    return field(block["type"])
