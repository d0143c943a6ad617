"""The fuzz target for the streaming parsers of tool calls and reasoning."""

import json
import random
from functools import cache
from typing import Any

import seeds
from grammars import compiler, require
from mutation import mutate_text

from handrail.chat import Reply, ReplyFormat, reasoning_parsers, tool_call_parsers
from handrail.matching.sample import sample

TOOLS = [
    {"type": "function", "function": {"name": "f", "parameters": seeds.RECORD}},
    {"type": "function", "function": {"name": "f.g", "parameters": {"type": "object"}}},
    {"type": "custom", "custom": {"name": "note"}},
]


def stream_case(rng: random.Random) -> dict[str, Any]:
    return {
        "family": rng.choice(tool_call_parsers()),
        "reasoning": rng.choice(reasoning_parsers()),
        "block": rng.choice(["open", "required", "optional", "closed"]),
        "tool_choice": rng.choice(["auto", "required", "required", "none"]),
    }


@cache
def _format(**case: Any) -> tuple[ReplyFormat, Any]:
    reply_format = ReplyFormat(tools=TOOLS, **case)
    return reply_format, reply_format.compile(compiler())


def _parse(reply_format: ReplyFormat, pieces: list[str]) -> Reply:
    parser = reply_format.parser()
    for piece in pieces:
        parser.feed(piece)
    parser.finish()
    parser.finish_reason("stop")
    return parser.reply


def _gist(reply: Reply) -> object:
    """All but the ids, which are random."""
    return reply.reasoning, reply.content, [(c.name, c.arguments) for c in reply.tool_calls]


def check_stream(case: dict[str, Any], rng: random.Random) -> str:
    """A reply that its grammar allows parses to JSON arguments; any text parses, in any split."""
    reply_format, grammar = _format(**case)
    text = sample(grammar, seed=rng.getrandbits(32), length=200)
    calls = _parse(reply_format, [text]).tool_calls
    require(calls or case["tool_choice"] != "required", "a required call was not read", text)
    for call in calls:
        require(call.custom or isinstance(json.loads(call.arguments), dict), "no object", text)
    donors = [text, *seeds.STREAM_PIECES]
    for _ in range(4):
        cuts = sorted(rng.choices(range(len(text) + 1), k=rng.choice([1, 5, 100])))
        pieces = [text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        same = _gist(_parse(reply_format, pieces)) == _gist(_parse(reply_format, [text]))
        require(same, "the split changed the reply", pieces)
        text = mutate_text(text, donors, rng).encode(errors="replace").decode()
    return "parsed"
