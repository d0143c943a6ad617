"""Anthropic's Messages API, mapped onto the internal request."""

from collections.abc import Iterator
from functools import partial
from typing import Any, Literal

from fastapi import Response
from pydantic import Field, model_validator

from handrail.chat import Tool
from handrail.chat.images import image_part
from handrail.chat.messages import GivenMessage, read_text
from handrail.chat.tools import expect, function_tool
from handrail.errors import RequestError
from handrail.pipeline.job import Conversation, Job
from handrail.pipeline.reply import shown
from handrail.server.http.body import Body, Items, Path, parse_part, spelled
from handrail.server.http.transport import Exchange, Protocol, respond
from handrail.server.protocols.anthropic_output import message_error, message_events, whole_message
from handrail.server.protocols.constraints import FormatHolder, ToolSchema
from handrail.server.protocols.fields import Generating, Thinking
from handrail.server.protocols.unknown_fields import built_in_tool, ignored
from handrail.server.settings import Defaults

protocol = Protocol(message_error)

_BILLING = "x-anthropic-billing-header:"
"""Begins a block of Claude Code's that differs in each request, and would defeat the cache."""


class ContentBlock(Body):
    type: str


class TextBlock(ContentBlock):
    text: str


class ThinkingBlock(ContentBlock):
    thinking: str


class ImageSource(Body):
    type: Literal["base64"] = Field(description="Nothing is fetched.")
    data: str


class ImageBlock(ContentBlock):
    source: ImageSource


class ToolUseBlock(ContentBlock):
    id: str
    name: str
    input: dict[str, Any]


class ToolResultBlock(ContentBlock):
    tool_use_id: str
    content: Any = None
    is_error: bool = False


_BLOCKS: dict[str, dict[str, type[ContentBlock]]] = {
    "system": {"text": TextBlock},
    "user": {"text": TextBlock, "image": ImageBlock, "tool_result": ToolResultBlock},
    "assistant": {
        "text": TextBlock,
        "thinking": ThinkingBlock,
        "redacted_thinking": ContentBlock,
        "tool_use": ToolUseBlock,
    },
}


class InputMessage(Body):
    role: Literal["user", "assistant", "system"]
    content: str | Items[dict[str, Any]] = Field(description="Text, or content blocks.")


class MessagesTool(Body):
    """A tool with a schema. Of one that Anthropic defines, only the type is read."""

    type: str = "custom"
    name: str = ""
    description: str | None = None
    input_schema: ToolSchema = None

    @model_validator(mode="before")
    @classmethod
    def _skip_built_in(cls, data: Any) -> Any:
        built_in = isinstance(data, dict) and data.get("type") not in (None, "custom")
        return {"type": data["type"]} if built_in and "input_schema" not in data else data


class MessagesToolChoice(Body):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str | None = None
    disable_parallel_tool_use: bool | None = None


class ContextManagement(Body):
    edits: Items[dict[str, Any]] = Field(default=[])


class OutputConfig(FormatHolder):
    effort: str | None = None


class CountBody(Generating):
    messages: Items[InputMessage] = Field(min_length=1)
    system: Any = Field(None, description="A string, or an array of text blocks.")
    tools: Items[MessagesTool] = Field([])
    tool_choice: MessagesToolChoice = MessagesToolChoice()
    thinking: Thinking = Thinking()
    output_config: OutputConfig = OutputConfig()
    context_management: ContextManagement = ContextManagement()
    stop_sequences: Items[str] | None = None
    chat_template_kwargs: dict[str, Any] | None = None

    def job(self, defaults: Defaults) -> Job:
        field_names = {"stop": "stop_sequences"} if self.stop_sequences else {}
        edits = self.context_management.edits
        warnings = [
            ignored(f"context_management.edits[{at}]", "the whole conversation was read")
            for at, edit in enumerate(edits)
            if edit.get("keep") not in ("all", {"type": "all"})
        ]
        conversation = _conversation(self, warnings)
        return self.job_for(conversation, defaults, field_names, warnings, stop=self.stop_sequences)


class MessagesBody(CountBody):
    max_tokens: int = Field(ge=1)


@protocol.post("/v1/messages")
async def messages(body: MessagesBody, exchange: Exchange) -> Response:
    generation = await exchange.start(body.job)
    shows = body.thinking.display != "omitted"
    return respond(
        generation, body.stream, partial(message_events, shows), partial(whole_message, shows)
    )


@protocol.post("/v1/messages/count_tokens")
async def count_tokens(body: CountBody, exchange: Exchange) -> dict[str, Any]:
    count, job = await exchange.service.count_tokens(body.job, exchange.lane)
    return {"input_tokens": count} | ({"warnings": shown(job.warnings)} if job.warnings else {})


def _conversation(body: CountBody, warnings: list[str]) -> Conversation:
    system = read_text(body.system, "system")
    if system.startswith(_BILLING):
        system = system.partition("\n")[2]
    conversation = [{"role": "system", "content": system}] if system else []
    for at, message in enumerate(body.messages):
        conversation += _messages(message, ("messages", at, "content"), warnings)
    last = conversation[-1]
    prefilled = last["role"] == "assistant" and not last["tool_calls"]
    if prefilled and not last["content"]:
        conversation.pop()
    serial = body.tool_choice.disable_parallel_tool_use
    return Conversation(
        conversation,
        list(_tools(body.tools, warnings)),
        _tool_choice(body.tool_choice),
        parallel_tool_calls=None if serial is None else not serial,
        thinking=body.thinking.switch,
        thinking_budget=body.thinking.budget_tokens,
        reasoning_effort=body.output_config.effort,
        continue_final_message=prefilled and bool(last["content"]),
        chat_template_kwargs=body.chat_template_kwargs,
    )


def _tools(tools: list[MessagesTool], warnings: list[str]) -> Iterator[Tool]:
    for at, tool in enumerate(tools):
        if tool.type != "custom" and tool.input_schema is None:
            warnings.append(built_in_tool(f"tools[{at}]", tool.type))
            continue
        param = f"tools[{at}].input_schema"
        if tool.input_schema is None:
            raise RequestError("must be an object", param)
        yield function_tool(tool.name, tool.input_schema, tool.description, param)


def _tool_choice(choice: MessagesToolChoice) -> str | dict[str, Any]:
    if choice.type != "tool":
        return "required" if choice.type == "any" else choice.type
    return {"type": "function", "name": expect(choice.name, str, "tool_choice.name")}


def _messages(message: InputMessage, path: Path, warnings: list[str]) -> list[GivenMessage]:
    """Tool results, which are messages of their own inside, and then the message itself."""
    content, param, kinds = message.content, spelled(path), _BLOCKS[message.role]
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    found: dict[str, list[Any]] = {"text": [], "thinking": [], "tool_use": [], "tool_result": []}
    for at, given in enumerate(blocks):
        if (kind := parse_part(given, ContentBlock, (*path, at)).type) not in kinds:
            raise RequestError(f"must be one of {', '.join(kinds)}", f"{param}[{at}].type")
        block = parse_part(given, kinds[kind], (*path, at))
        if kind == "redacted_thinking":
            warnings.append(ignored(f"{param}[{at}]", "only Anthropic can decrypt it"))
        else:
            found["text" if kind == "image" else kind].append(_block(block, f"{param}[{at}]"))
    if found["tool_result"] and not found["text"]:
        return found["tool_result"]
    parts = [{"type": "text", "text": x} if isinstance(x, str) else x for x in found["text"]]
    has_images = any(part["type"] != "text" for part in parts)
    itself = {
        "role": message.role,
        "content": parts if has_images else "\n".join(found["text"]),
        "reasoning_content": "\n".join(found["thinking"]),
        "tool_calls": found["tool_use"],
    }
    return [*found["tool_result"], itself]


def _block(block: ContentBlock, param: str) -> Any:
    match block:
        case ImageBlock():
            return image_part(f"data:;base64,{block.source.data}", f"{param}.source.data")
        case ToolUseBlock():
            return {"id": block.id, "function": {"name": block.name, "arguments": block.input}}
        case ToolResultBlock():
            text = read_text(block.content, f"{param}.content")
            text = f"Error: {text}" if block.is_error else text
            return {"role": "tool", "tool_call_id": block.tool_use_id, "content": text}
    return getattr(block, block.type)
