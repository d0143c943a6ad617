"""A generation as one of Anthropic's messages, or as its stream of events."""

from collections.abc import AsyncIterator
from typing import Any

from pydantic_core import from_json

from handrail.chat import Delta
from handrail.errors import RequestError
from handrail.server.generation import Generation
from handrail.server.http.errors import error_body
from handrail.server.http.transport import Json, event

_STOP_REASONS = {"stop": "end_turn", "tool_calls": "tool_use"}
# The type of each kind of delta, and the field that holds its text.
_DELTAS = {
    "reasoning": ("thinking_delta", "thinking"),
    "content": ("text_delta", "text"),
    "arguments": ("input_json_delta", "partial_json"),
}


def message_error(error: RequestError) -> Json:
    return {"type": "error", **error_body(error, server_error="api_error")}


def _block(first: Delta, text: str = "") -> Json:
    if first.kind == "call":
        return {"type": "tool_use", "id": first.id, "name": first.text, "input": {}}
    if first.kind == "reasoning":
        return {"type": "thinking", "thinking": text, "signature": ""}
    return {"type": "text", "text": text}


def _usage(generation: Generation) -> Json:
    usage = generation.usage
    return {
        "input_tokens": usage.prompt_tokens - usage.cached_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.completion_tokens,
    }


def _ending(generation: Generation) -> Json:
    choice = generation.completions[0]
    if choice.steered or choice.finish_reason == "length":
        full = len(choice.prompt_token_ids) + len(choice.token_ids) >= generation.context_length
        reason = "model_context_window_exceeded" if full else "max_tokens"
        steered = {"steered": True} if choice.steered else {}
        return {"stop_reason": reason, "stop_sequence": None, **steered}
    if choice.finish_reason == "stop" and isinstance(choice.stop_reason, str):
        return {"stop_reason": "stop_sequence", "stop_sequence": choice.stop_reason}
    return {"stop_reason": _STOP_REASONS.get(choice.finish_reason or ""), "stop_sequence": None}


def _message(generation: Generation, content: list[Json]) -> Json:
    return {
        "id": f"msg_{generation.id}",
        "type": "message",
        "role": "assistant",
        "model": generation.model,
        "content": content,
        "stop_reason": None,
        "stop_sequence": None,
        "usage": _usage(generation),
        **generation.warnings,
    }


def whole_message(shows_thinking: bool, generation: Generation) -> Json:
    content: list[Json] = []
    for delta in generation.completions[0].deltas():
        if delta.kind == "arguments":
            # A call that the limit cut short keeps the arguments that were finished.
            content[-1]["input"] = from_json(delta.text, allow_partial=True)
        else:
            shown = shows_thinking or delta.kind != "reasoning"
            content.append(_block(delta, delta.text if shown else ""))
    return {**_message(generation, content), **_ending(generation)}


def _event(name: str, **fields: Any) -> bytes:
    return event({"type": name, **fields}, name)


async def message_events(shows_thinking: bool, generation: Generation) -> AsyncIterator[bytes]:
    yield _event("message_start", message=_message(generation, []))
    index, kind = -1, ""
    try:
        async for updates in generation:
            for delta in (delta for update in updates for delta in update.deltas):
                if delta.kind == "call" or delta.kind not in ("arguments", kind):
                    if kind:
                        yield _event("content_block_stop", index=index)
                    index, kind = index + 1, delta.kind
                    yield _event("content_block_start", index=index, content_block=_block(delta))
                if delta.kind != "call" and (shows_thinking or delta.kind != "reasoning"):
                    name, field = _DELTAS[delta.kind]
                    change = {"type": name, field: delta.text}
                    yield _event("content_block_delta", index=index, delta=change)
    except RequestError as error:
        yield event(message_error(error), "error")
        return
    if kind:
        yield _event("content_block_stop", index=index)
    yield _event("message_delta", delta=_ending(generation), usage=_usage(generation))
    yield _event("message_stop")
