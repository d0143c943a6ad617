"""The Responses API's input items, as chat messages."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

from handrail.chat.images import image_part
from handrail.chat.messages import GivenMessage, read_arguments, read_part, read_text
from handrail.server.http.body import Body, Path, parse_part, spelled
from handrail.server.protocols.unknown_fields import beyond, judged

_TEXT_PARTS = ("input_text", "output_text", "text")
_MESSAGE_KEYS = ("type", "id", "status", "role", "content", "phase")


def full_name(namespace: str | None, name: str) -> str:
    """A tool's name as the model sees it."""
    return f"{namespace}.{name}" if namespace else name


def add_items(messages: list[GivenMessage], items: list[Any]) -> None:
    for at, item in enumerate(items):
        message = _message(item, ("input", at))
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


class _Item(Body):
    type: Literal[
        "message",
        "reasoning",
        "function_call",
        "custom_tool_call",
        "function_call_output",
        "custom_tool_call_output",
    ] = "message"


class _Said(Body):
    role: Literal["system", "developer", "user", "assistant"]


class _Result(Body):
    call_id: str


class _Called(_Result):
    name: str
    namespace: str | None = None


class _CustomCalled(_Called):
    input: str


def _message(item: Any, path: Path) -> GivenMessage:
    kind, param = parse_part(item, _Item, path).type, spelled(path)

    def parts(key: str, kinds: tuple[str, ...] = _TEXT_PARTS) -> str:
        return read_text(item.get(key), f"{param}.{key}", kinds)

    if kind == "message":
        role = parse_part(item, _Said, path).role
        if role == "user" and isinstance(content := item.get("content"), list):
            return {"role": role, "content": _user_content(content, f"{param}.content")}
        return {"role": "system" if role == "developer" else role, "content": parts("content")}
    if kind == "reasoning":
        thought = parts("content", ("reasoning_text",)) or parts("summary", ("summary_text",))
        return {"role": "assistant", "reasoning_content": thought}
    if kind == "function_call":
        arguments = read_arguments(item.get("arguments"), f"{param}.arguments")
        return _calling(parse_part(item, _Called, path), "function", arguments=arguments)
    if kind == "custom_tool_call":
        called = parse_part(item, _CustomCalled, path)
        return _calling(called, "custom", input=called.input)
    call_id = parse_part(item, _Result, path).call_id
    return {"role": "tool", "tool_call_id": call_id, "content": parts("output")}


def _calling(called: _Called, kind: str, **given: Any) -> GivenMessage:
    tool = {"name": full_name(called.namespace, called.name), **given}
    return {"role": "assistant", "tool_calls": [{"id": called.call_id, "type": kind, kind: tool}]}
