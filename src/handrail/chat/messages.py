"""Chat messages: checked, and brought to the one shape that the rest of the package uses."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, NotRequired, TypedDict

from pydantic_core import from_json

from handrail.chat.formats import Family, Reasoning, fill
from handrail.chat.images import IMAGE_PARTS, MARK, GivenImage, image_source, read_image
from handrail.chat.tools import INPUT, expect
from handrail.errors import RequestError

_ROLES = ("system", "developer", "user", "assistant", "tool")
_MAX_DEPTH = 256

GivenMessage = dict[str, Any]
"""A message in the shape of OpenAI's chat API, which has yet to be checked."""


class Function(TypedDict):
    name: str
    arguments: Any  # an object, or its JSON text for a template that takes no objects


class Call(TypedDict):
    id: str
    type: str
    function: Function


class Message(TypedDict):
    """A dict, since that is what a chat template takes."""

    role: str
    content: str
    name: NotRequired[str]
    tool_call_id: NotRequired[str]
    tool_calls: NotRequired[list[Call]]
    reasoning_content: NotRequired[str]
    thinking: NotRequired[str]  # the same, by the name that other templates know
    tools: NotRequired[str]  # as JSON text, for a template that looks for them in a system message


def read_messages(
    messages: Sequence[Mapping[str, Any]],
    family: Family,
    reasoning: Reasoning | None,
    images: list[GivenImage] | None = None,
) -> list[Message]:
    """Messages whose content is a string, arguments are objects, and ids suit the family.

    The user's images go into `images`, and leave a mark in the text. Without it they are refused.
    """
    if not messages:
        raise RequestError("must hold at least one message", "messages")
    read = [
        _read_message(each, f"messages[{at}]", reasoning, images)
        for at, each in enumerate(messages)
    ]
    if family.call_id is not None:
        _rename_calls(read, family.call_id)
    return read


def _read_message(
    given: Any, param: str, reasoning: Reasoning | None, images: list[GivenImage] | None
) -> Message:
    role = expect(given, Mapping, param).get("role")
    if role not in _ROLES:
        raise RequestError(f"must be one of {', '.join(_ROLES)}", f"{param}.role")
    images = images if role == "user" else None
    content = read_text(given.get("content"), f"{param}.content", images=images)
    message = Message(role=role, content=content)
    for key in ("name", "tool_call_id"):
        if given.get(key) is not None:
            message[key] = expect(given[key], str, f"{param}.{key}")
    if role != "assistant":
        return message
    # Some clients send the block back inside the content.
    if reasoning and message["content"].lstrip().startswith(reasoning.start):
        thought, closed, answer = message["content"].partition(reasoning.end)
        if closed:
            message["reasoning_content"] = thought.lstrip()[len(reasoning.start) :].strip("\n")
            message["content"] = answer.lstrip("\n")
    for key in ("reasoning", "reasoning_content"):
        if given.get(key):
            message["reasoning_content"] = expect(given[key], str, f"{param}.{key}")
    if given.get("tool_calls"):
        calls = enumerate(expect(given["tool_calls"], list, f"{param}.tool_calls"))
        message["tool_calls"] = [
            _read_call(call, f"{param}.tool_calls[{at}]") for at, call in calls
        ]
    return message


def read_text(
    content: Any,
    param: str,
    kinds: tuple[str, ...] = ("text",),
    images: list[GivenImage] | None = None,
) -> str:
    """A string, or an array of parts whose types are among `kinds`, as one text."""
    if content is None or isinstance(content, str):
        return content or ""
    if not isinstance(content, list):
        raise RequestError("must be a string or an array of text parts", param)
    texts = []
    for at, part in enumerate(content):
        if images is not None and isinstance(part, Mapping) and part.get("type") in IMAGE_PARTS:
            images.append(read_image(image_source(part), f"{param}[{at}]"))
            texts.append(MARK)
        else:
            texts.append(read_part(part, f"{param}[{at}]", kinds))
    runs = groupby(texts, lambda text: text is MARK)
    return "".join(("" if is_image else "\n").join(run) for is_image, run in runs)


def read_part(part: Any, param: str, kinds: tuple[str, ...]) -> str:
    kind = expect(part, Mapping, param).get("type")
    if kind not in (*kinds, "refusal"):
        reason = "only text is supported, and a user's images for a model that reads them"
        raise RequestError(reason, f"{param}.type")
    key = "refusal" if kind == "refusal" else "text"
    return str(expect(part.get(key), str, f"{param}.{key}"))


def _read_call(call: Any, param: str) -> Call:
    # A custom call that a client gathered from a stream has no `type`.
    custom = expect(call, Mapping, param).get("type") == "custom" or call.get("custom")
    kind = "custom" if custom else "function"
    call_id = expect(call.get("id") or "", str, f"{param}.id")
    param = f"{param}.{kind}"
    body = expect(call.get(kind), Mapping, param)
    if kind == "custom":
        arguments = {INPUT: expect(body.get("input"), str, f"{param}.input")}
    else:
        arguments = read_arguments(body.get("arguments"), f"{param}.arguments")
    name = expect(body.get("name"), str, f"{param}.name")
    return Call(id=call_id, type="function", function=Function(name=name, arguments=arguments))


def read_arguments(arguments: Any, param: str) -> dict[str, Any]:
    if isinstance(arguments, str):
        try:
            arguments = _read_json(arguments.strip() or "{}")
            # Escapes can spell half a surrogate pair, which no tokenizer takes.
            json.dumps(arguments, ensure_ascii=False, allow_nan=False).encode()
        except (ValueError, RecursionError) as error:
            raise RequestError(f"is not valid JSON: {error}", param) from None
    if arguments is None:
        return {}
    if not isinstance(arguments, Mapping):
        raise RequestError("must be a JSON object", param)
    level: list[Any] = [arguments]
    for _ in range(_MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent if isinstance(parent, list) else parent.values())
            if isinstance(child, list | Mapping)
        ]
        if not level:
            return dict(arguments)
    raise RequestError(f"is nested more than {_MAX_DEPTH} deep", param)


def _read_json(text: str) -> Any:
    """Clients send back calls that a token limit cut off, which count as far as they go."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":
            raise
        return from_json(text, allow_partial="trailing-strings")


def _rename_calls(messages: list[Message], form: str) -> None:
    renamed: dict[str, str] = {}
    count = 0
    for message in messages:
        for call in message.get("tool_calls", ()):
            old = call["id"]
            new = fill(form, name=call["function"]["name"], index=count, id=_short_id(old))
            call["id"] = renamed[old] = new
            count += 1
        if message["role"] == "tool":
            old = message.get("tool_call_id", "")
            message["tool_call_id"] = renamed.get(old) or _short_id(old)


def _short_id(call_id: str) -> str:
    if len(call_id) == 9 and call_id.isascii() and call_id.isalnum():
        return call_id
    return hashlib.sha256(call_id.encode()).hexdigest()[:9]
