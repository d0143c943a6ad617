"""OpenAI's `/v1/chat/completions`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal, NotRequired

from fastapi import Response
from pydantic import BaseModel, ConfigDict, Field, with_config
from typing_extensions import TypedDict

from handrail.answers import extraction
from handrail.chat import Delta, Tool
from handrail.chat.tools import read_tool
from handrail.errors import RequestError
from handrail.pipeline.job import Conversation, Job
from handrail.pipeline.reply import Completion, Update
from handrail.runtime.messages import Logprob
from handrail.server.http.body import Items
from handrail.server.http.transport import Exchange, Protocol
from handrail.server.protocols.constraints import ToolSchema
from handrail.server.protocols.fields import Choosing, Thinking
from handrail.server.protocols.openai_replies import (
    ChoiceFields,
    ReplyFields,
    Writer,
    scored_tokens,
)
from handrail.server.protocols.unknown_fields import beyond, built_in_tool, judged
from handrail.server.settings import Defaults

protocol = Protocol()

# These give the outline, for the OpenAPI document. `Chat.prepare` checks the rest.
_outline = with_config(ConfigDict(extra="allow", strict=True))


@_outline
class ContentPart(TypedDict):
    type: str
    text: NotRequired[str]


@_outline
class Called(TypedDict):
    name: str
    arguments: NotRequired[str | dict[str, Any] | None]


@_outline
class MadeCall(TypedDict):
    id: NotRequired[str | None]
    type: NotRequired[Literal["function", "custom"] | None]
    function: NotRequired[Called | None]


@_outline
class ChatMessage(TypedDict):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: NotRequired[str | Items[ContentPart] | None]
    tool_calls: NotRequired[Items[MadeCall] | None]
    tool_call_id: NotRequired[str | None]
    reasoning_content: NotRequired[str | None]
    prefix: NotRequired[bool | None]


@_outline
class ChatFunction(TypedDict):
    name: str
    description: NotRequired[str | None]
    parameters: NotRequired[ToolSchema]


@_outline
class ChatTool(TypedDict):
    type: NotRequired[str]
    function: NotRequired[ChatFunction]
    custom: NotRequired[dict[str, Any]]


def _is_built_in(tool: ChatTool) -> bool:
    """A provider's own tool, such as `web_search`. One with a definition has a misspelt type."""
    is_defined = tool.keys() & {"function", "custom", "parameters", "input_schema"}
    return tool.get("type", "function") not in ("function", "custom") and not is_defined


# Clients send a reply's message back whole, with what their own library added to it.
_MESSAGE_KEYS = {
    *ChatMessage.__annotations__,
    "name",
    "reasoning",
    "refusal",
    "annotations",
    "parsed",
}


class ChatBody(Choosing):
    messages: Items[ChatMessage] = Field(min_length=1)
    max_completion_tokens: int | None = None
    logprobs: bool | None = None
    top_logprobs: int | None = None
    tools: Items[ChatTool] | None = None
    tool_choice: Literal["auto", "none", "required"] | dict[str, Any] | None = None
    parallel_tool_calls: bool | None = None
    reasoning_effort: str | None = None
    thinking: bool | Thinking | None = None
    thinking_token_budget: int | None = Field(None, ge=-1, lt=2**31)
    include_reasoning: bool | None = None
    add_generation_prompt: bool | None = None
    continue_final_message: bool | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    extract: bool | None = Field(
        None, description="Read the schema's values from the last message of the user."
    )

    def job(self, defaults: Defaults) -> Job:
        if self.top_logprobs and not self.logprobs:
            raise RequestError("needs logprobs to be true", "top_logprobs")
        sampling = self.sampling()
        sampling["logprobs"] = (self.top_logprobs or 0) if self.logprobs else None
        params = {"logprobs": "top_logprobs", "thinking_budget": "thinking_token_budget"}
        if self.max_completion_tokens is not None:
            sampling["max_tokens"] = self.max_completion_tokens
            params["max_tokens"] = "max_completion_tokens"
        budget, add_prompt = self.thinking_token_budget, self.add_generation_prompt
        thinking = self.thinking
        if isinstance(thinking, Thinking):
            budget = thinking.budget_tokens if budget is None else budget
            thinking = thinking.switch
        # `prefix` is how Mistral and DeepSeek mark a message to continue.
        continuing = bool(self.continue_final_message or self.messages[-1].get("prefix"))
        conversation = Conversation(
            self.messages,
            self._offered(),
            self.tool_choice,
            self.parallel_tool_calls,
            thinking=thinking,
            thinking_budget=None if budget == -1 else budget,
            reasoning_effort=self.reasoning_effort,
            add_generation_prompt=not continuing if add_prompt is None else add_prompt,
            continue_final_message=continuing,
            chat_template_kwargs=self.chat_template_kwargs,
        )
        job = self.job_for(conversation, defaults, params, self._warnings(), **sampling)
        return replace(job, planner=extraction.plan) if self.extract else job

    def _offered(self) -> list[ChatTool] | list[Tool]:
        """Where some are left out, the rest are read here, so that errors keep their indexes."""
        if not any(map(_is_built_in, self.tools or ())):
            return self.tools or []
        tools = enumerate(self.tools or ())
        return [read_tool(tool, f"tools[{at}]") for at, tool in tools if not _is_built_in(tool)]

    def _warnings(self) -> Iterator[str]:
        for at, message in enumerate(self.messages):
            yield from judged(beyond(message, _MESSAGE_KEYS), ("messages", at))
        for at, tool in enumerate(self.tools or ()):
            if _is_built_in(tool):
                yield built_in_tool(f"tools[{at}]", tool["type"])
                continue
            yield from judged(beyond(tool, ChatTool.__annotations__), ("tools", at))
            unknown = beyond(tool.get("function", {}), ChatFunction.__annotations__)
            yield from judged(unknown, ("tools", at, "function"))


class AssistantMessage(BaseModel):
    role: Literal["assistant"]
    content: str | None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[MadeCall] | None = None


class ChatChoice(ChoiceFields):
    message: AssistantMessage
    logprobs: dict[str, list[dict[str, Any]]] | None


class ChatCompletion(ReplyFields):
    choices: list[ChatChoice]


class _ChatWriter(Writer[ChatBody]):
    id_prefix = "chatcmpl-"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def whole_choice(self, reply: Completion) -> dict[str, Any]:
        message: dict[str, Any] = {"role": "assistant", "content": reply.text}
        self._add_reasoning(message, reply.reasoning)
        if reply.tool_calls:
            message["content"] = reply.text or None
            message["tool_calls"] = [
                _call(call.id, call.name, call.arguments, call.custom) for call in reply.tool_calls
            ]
        return {"message": message, "logprobs": self._logprobs(reply.logprobs)}

    def piece(self, update: Update, first: bool) -> dict[str, Any] | None:
        delta: dict[str, Any] = {"role": "assistant", "content": ""} if first else {}
        for part in update.deltas:
            if part.kind == "content":
                delta["content"] = delta.get("content", "") + part.text
            elif part.kind == "reasoning":
                self._add_reasoning(delta, delta.get("reasoning", "") + part.text)
            else:
                _add_call_delta(delta.setdefault("tool_calls", []), part)
        if not delta and not update.output.logprobs:
            return None
        return {"delta": delta, "logprobs": self._logprobs(update.output.logprobs)}

    def empty_piece(self) -> dict[str, Any]:
        return {"delta": {}, "logprobs": None}

    def _add_reasoning(self, message: dict[str, Any], text: str) -> None:
        is_omitted = getattr(self.body.thinking, "display", None) == "omitted"
        if text and self.body.include_reasoning is not False and not is_omitted:
            message["reasoning_content"] = message["reasoning"] = text  # SGLang's name, and vLLM's

    def _logprobs(self, logprobs: list[Logprob]) -> dict[str, Any] | None:
        if not self.body.logprobs:
            return None
        return {"content": scored_tokens(self.generation.vocabulary, logprobs)}


def _call_keys(custom: bool) -> tuple[str, str]:
    return ("custom", "input") if custom else ("function", "arguments")


def _call(call_id: str, name: str, arguments: str, custom: bool) -> dict[str, Any]:
    kind, key = _call_keys(custom)
    return {"id": call_id, "type": kind, kind: {"name": name, key: arguments}}


def _add_call_delta(calls: list[dict[str, Any]], part: Delta) -> None:
    """Clients expect at most one entry for each call in a chunk."""
    kind, key = _call_keys(part.custom)
    if part.kind == "call":
        calls.append({"index": part.index, **_call(part.id, part.text, "", part.custom)})
        if part.custom:  # A chunk's only type is "function", and the SDK's helper fails on another.
            del calls[-1]["type"]
    elif calls and calls[-1]["index"] == part.index:
        calls[-1][kind][key] += part.text
    else:
        calls.append({"index": part.index, kind: {key: part.text}})


@protocol.post("/v1/chat/completions", response_model=ChatCompletion)
async def create_chat_completion(body: ChatBody, exchange: Exchange) -> Response:
    """Answer a conversation, under a constraint or with tools."""
    generation = await exchange.start(body.job)
    return _ChatWriter(body, generation).response()
