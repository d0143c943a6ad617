"""The Responses API's input items, as chat messages."""

from collections.abc import Iterator, Mapping
from typing import Any

from handrail.chat.images import image_part
from handrail.chat.messages import GivenMessage, read_arguments, read_part, read_text
from handrail.chat.tools import expect
from handrail.errors import RequestError
from handrail.server.protocols.unknown_fields import beyond, judged

_TEXT_PARTS = ("input_text", "output_text", "text")
_MESSAGE_KEYS = ("type", "id", "status", "role", "content", "phase")


def full_name(namespace: str | None, name: str) -> str:
    """A tool's name as the model sees it."""
    return f"{namespace}.{name}" if namespace else name


def add_items(messages: list[GivenMessage], items: list[Any]) -> None:
    for at, item in enumerate(items):
        message = _message(expect(item, Mapping, f"input[{at}]"), f"input[{at}]")
        if messages and _continues(messages[-1], message):
            calls = message.pop("tool_calls", [])
            messages[-1].setdefault("tool_calls", []).extend(calls)
            messages[-1].update(message)
        else:
            messages.append(message)


def item_warnings(items: list[Any]) -> Iterator[str]:
    for at, item in enumerate(items):
        if "role" in item:
            yield from judged(beyond(item, _MESSAGE_KEYS), ("input", at))


def with_instructions(instructions: str | None, messages: list[GivenMessage]) -> list[GivenMessage]:
    """Templates take one system message, so all that instruct at the start are joined."""
    count = next((at for at, m in enumerate(messages) if m["role"] != "system"), len(messages))
    texts = [instructions] * bool(instructions) + [m["content"] for m in messages[:count]]
    system = [{"role": "system", "content": "\n\n".join(map(str, texts))}] if texts else []
    return system + messages[count:]


def _continues(last: GivenMessage, message: GivenMessage) -> bool:
    """One turn of the assistant is a series of items: reasoning, then text, then calls."""
    if not last["role"] == message["role"] == "assistant" or "reasoning_content" in message:
        return False
    return "content" not in message or "content" not in last


def _user_content(content: list[Any], param: str) -> str | list[dict[str, Any]]:
    """Its text, or if it has images, its parts."""
    is_image = [isinstance(part, Mapping) and part.get("type") == "input_image" for part in content]
    if not any(is_image):
        return read_text(content, param, _TEXT_PARTS)
    return [
        image_part(part.get("image_url"), f"{param}[{at}].image_url")
        if is_image[at]
        else {"type": "text", "text": read_part(part, f"{param}[{at}]", _TEXT_PARTS)}
        for at, part in enumerate(content)
    ]


def _message(item: Mapping[str, Any], param: str) -> GivenMessage:
    def text(key: str) -> str:
        return str(expect(item.get(key), str, f"{param}.{key}"))

    def parts(key: str, kinds: tuple[str, ...] = _TEXT_PARTS) -> str:
        return read_text(item.get(key), f"{param}.{key}", kinds)

    def name() -> str:
        return full_name(item.get("namespace"), text("name"))

    kind = item.get("type") or "message"
    if kind == "message":
        role = item.get("role")
        if role not in ("system", "developer", "user", "assistant"):
            raise RequestError("must be system, developer, user or assistant", f"{param}.role")
        if role == "user" and isinstance(content := item.get("content"), list):
            return {"role": role, "content": _user_content(content, f"{param}.content")}
        return {"role": "system" if role == "developer" else role, "content": parts("content")}
    if kind == "reasoning":
        thought = parts("content", ("reasoning_text",)) or parts("summary", ("summary_text",))
        return {"role": "assistant", "reasoning_content": thought}
    if kind == "function_call":
        arguments = read_arguments(item.get("arguments"), f"{param}.arguments")
        call = {"id": text("call_id"), "function": {"name": name(), "arguments": arguments}}
        return {"role": "assistant", "tool_calls": [call]}
    if kind == "custom_tool_call":
        custom = {"name": name(), "input": text("input")}
        call = {"id": text("call_id"), "type": "custom", "custom": custom}
        return {"role": "assistant", "tool_calls": [call]}
    if kind in ("function_call_output", "custom_tool_call_output"):
        return {"role": "tool", "tool_call_id": text("call_id"), "content": parts("output")}
    raise RequestError("only messages, reasoning, calls and outputs are supported", f"{param}.type")
