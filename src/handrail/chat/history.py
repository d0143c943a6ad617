"""Rewriting a conversation for a template that lacks some part of tool calling."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from handrail.chat.formats import Family, as_json, fill
from handrail.chat.messages import Call, Function, Message

_OR_ANSWER = "If you need no tool, or already have its result, answer in plain words."
# Questions, each with its call or its plain answer. A small model calls nothing without them,
# and leaves out optional arguments unless their calls have several.
_EXAMPLES: tuple[tuple[str, str | Function], ...] = (
    (
        "What time is it in Lima, on a 24-hour clock?",
        {"name": "get_time", "arguments": {"place": "Lima", "clock": "24h"}},
    ),
    ("Who wrote Hamlet?", "Shakespeare wrote Hamlet."),
    ("What is half of ten?", "Half of ten is five."),
    (
        "Book a quiet table for four on 9 May 2031, with a high chair.",
        {
            "name": "book_table",
            "arguments": {
                "people": 4,
                "date": "2031-05-09",
                "quiet": True,
                "extras": ["high chair"],
            },
        },
    ),
)


def write_calls(family: Family, functions: Sequence[Function], first_index: int = 0) -> str:
    """Calls as the family's models write them. Each function has a `name` and `arguments`."""
    calls = [
        fill(family.heads[0], name=function["name"], index=index, id=f"{index:09}")
        + family.write_arguments(function["arguments"])
        + fill(family.tails[0], index=index, id=f"{index:09}")
        for index, function in enumerate(functions, first_index)
    ]
    return family.begins[0] + (family.separator or "").join(calls) + family.ends[0]


def with_tool_list(
    messages: list[Message], tools: Sequence[Mapping[str, Any]], family: Family, may_call: bool
) -> list[Message]:
    """Tell the model its tools, and how to call them, in the system message."""
    listed = "\n".join(as_json(tool["function"]) for tool in tools)
    text = f"You can call these tools:\n{listed}\n\n"
    # After a result, examples make a small model repeat the call that it has just made.
    if may_call and messages[-1]["role"] != "tool":
        text += f"{_OR_ANSWER} Examples, with other tools:"
        for question, answer in _EXAMPLES:
            reply = answer if isinstance(answer, str) else write_calls(family, [answer])
            text += f"\nuser\n{question}\nassistant\n{reply}"
    else:
        form = write_calls(family, [{"name": "tool_name", "arguments": {"parameter": "value"}}])
        text += f"To call a tool, write its name and arguments in exactly this form:\n{form}\n"
        text += _OR_ANSWER
    return with_system(messages, text)


def with_system(messages: list[Message], text: str = "") -> list[Message]:
    """Add text to the leading system message, which is made if there is none."""
    if messages[0]["role"] != "system":
        messages = [{"role": "system", "content": ""}, *messages]
    first, *rest = messages
    content = "\n\n".join(filter(None, [first["content"], text]))
    return [{**first, "content": content}, *rest]


def with_calls_as_text(messages: list[Message], family: Family) -> list[Message]:
    written, count = [], 0
    for message in messages:
        if calls := message.get("tool_calls"):
            text = write_calls(family, [call["function"] for call in calls], count)
            count += len(calls)
            message = message.copy()
            del message["tool_calls"]
            message["content"] = "\n".join(filter(None, [message["content"], text]))
        written.append(message)
    return written


def with_calls_in_results(messages: list[Message]) -> list[Message]:
    """Each result tells of its call, which leaves the assistant's message.

    A model that was not trained on calls copies one that it sees in its own earlier turn.
    """
    written: list[Message] = []
    waiting: dict[str, tuple[Message, Call]] = {}  # by id: a call's message, and the call
    for message in [each.copy() for each in messages]:
        waiting.update((call["id"], (message, call)) for call in message.get("tool_calls", ()))
        if message["role"] == "tool":
            lead = "A tool returned"
            if found := waiting.pop(message.get("tool_call_id", ""), None):
                function = found[1]["function"]
                arguments = as_json(function["arguments"])
                lead = f"You called the tool {function['name']} with {arguments}, and it returned"
            message["content"] = f"{lead}: {message['content']}"
        message.pop("tool_calls", None)
        written.append(message)
    for message, call in waiting.values():
        message.setdefault("tool_calls", []).append(call)
    return [
        message
        for message, before in zip(written, messages, strict=True)
        if message["content"] or "tool_calls" in message or "tool_calls" not in before
    ]


def with_results_as_text(messages: list[Message], form: str) -> list[Message]:
    """Each run of results, with the user's text round it, becomes one message of the user."""
    written: list[Message] = []
    for asks, group in groupby(messages, lambda message: message["role"] in ("tool", "user")):
        run = list(group)
        if not asks or all(message["role"] == "user" for message in run):
            written += run
            continue
        texts = [form.format(m["content"]) if m["role"] == "tool" else m["content"] for m in run]
        written.append({"role": "user", "content": "\n\n".join(texts)})
    return written


def without_system_role(messages: list[Message]) -> list[Message]:
    """A leading system message becomes the start of the user's first."""
    first, *rest = messages
    if first["role"] != "system":
        return messages
    if not rest or rest[0]["role"] != "user":
        return [{**first, "role": "user"}, *rest]
    return [{**rest[0], "content": f"{first['content']}\n\n{rest[0]['content']}"}, *rest[1:]]


def with_one_call_per_message(messages: list[Message]) -> list[Message]:
    """Parallel calls become a series, each followed by its result."""
    written: list[Message] = []
    waiting: dict[str, list[Message]] = {}  # calls that are yet to be written, by id

    def flush() -> None:
        written.extend(message for same_id in waiting.values() for message in same_id)
        waiting.clear()

    for message in messages:
        if message["role"] == "tool":
            written += waiting.pop(message.get("tool_call_id", ""), [])
            written.append(message)
            continue
        flush()
        calls = message.get("tool_calls", ())
        if len(calls) < 2:
            written.append(message)
            continue
        for position, call in enumerate(calls):
            text = Message(role="assistant", content="") if position else message
            waiting.setdefault(call["id"], []).append({**text, "tool_calls": [call]})
    flush()
    return written
