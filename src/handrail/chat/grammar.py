"""A reply's grammar, as a structural tag."""

import json
import re
from typing import Any

from handrail.chat.formats import SLOTS, Family, fill, pieces, spaced
from handrail.chat.layout import Layout
from handrail.chat.tools import INPUT, Tool
from handrail.errors import GrammarError, RequestError
from handrail.matching.constraint import Constraint

Format = dict[str, Any]

_GAP = {"type": "regex", "pattern": "[ \\n]{0,2}"}
_WORDS = re.compile(r"[\w .,'-]*")


class _Json(str):
    """JSON text that goes into the tag as it is, so that its numbers stay exact."""


def reply_constraint(layout: Layout) -> Constraint | None:
    """The constraint on a whole reply, or None if any text will do."""
    free = not layout.offered and layout.channels is None
    if free and (layout.block == "closed" or (layout.response is None and layout.budget is None)):
        return layout.response
    return _constraint(_reply(layout), layout.options)


def tool_constraint(layout: Layout, tool: Tool) -> Constraint:
    """The constraint on one tool's arguments, alone."""
    return tool.grammar or _constraint(_arguments(layout.family, tool), layout.options)


def _constraint(body: Format, options: tuple[tuple[str, Any], ...]) -> Constraint:
    source = _dump({"type": "structural_tag", "format": body})
    return Constraint.structural_tag(source, **dict(options))


def _dump(value: Any) -> str:
    if isinstance(value, _Json):
        return str(value)
    if isinstance(value, dict):
        return "{" + ",".join([f"{json.dumps(k)}:{_dump(v)}" for k, v in value.items()]) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join([_dump(each) for each in value]) + "]"
    return json.dumps(value, ensure_ascii=False)


def _reply(layout: Layout) -> Format:
    reasoning = layout.reasoning
    if reasoning is None or layout.block == "closed":
        return _answer(layout)
    thought = _text(*layout.thought_ends)
    if layout.budget is not None:
        thought["max_tokens"] = layout.budget
    rest = _sequence(_literal(reasoning.end), _answer(layout, gap=reasoning.gap))
    if layout.early_triggers:
        rest = _either(rest, _calls(layout))
    if layout.block == "open":
        return _sequence(thought, rest)
    start = _literal(reasoning.start)
    block = _sequence(start if layout.channels else _sequence(_GAP, start), thought, rest)
    if layout.block == "required":
        return block
    return _either(block, _answer(layout, banned=(reasoning.start,)))


def _answer(layout: Layout, gap: str | None = None, banned: tuple[str, ...] = ()) -> Format:
    """What follows the reasoning. `gap` is None if there was none in this reply."""
    mode = layout.choice.mode
    if layout.channels is not None:
        begin, end = layout.channels.preamble
        final = _embedded(layout.response) if layout.response else _text()
        content = _sequence(_literal(layout.channels.answer), final)
        lead = _optional(_sequence(_literal(begin), _text(end), _literal(end)))
        if layout.response is not None or mode == "required":
            lead = _literal("")
    elif layout.response is not None:
        before = _literal(gap or "") if gap is None or layout.exact_gap else _GAP
        content, lead = _sequence(before, _embedded(layout.response)), _GAP
    elif mode == "required":
        return _sequence(_GAP, _calls(layout))
    else:
        return _free_answer(layout, banned)
    if mode == "none":
        return content
    calls = _sequence(lead, _calls(layout))
    return calls if mode == "required" else _either(content, calls)


def _free_answer(layout: Layout, banned: tuple[str, ...]) -> Format:
    family = layout.family
    if not layout.offered:
        return _text(*banned)
    banned += family.triggers
    if not family.leading:
        text = _text(*banned)
        return _sequence(text, _optional(_calls(layout))) if layout.choice.tools else text
    anywhere = "".join(f"(?![\\s\\S]*{re.escape(marker)})" for marker in banned)
    # The parser takes a call in any layout, so the text may begin like one in none.
    leading = "|".join("\\s*".join(map(re.escape, spaced(each).split())) for each in family.leading)
    text = {"type": "regex", "pattern": f"(?!\\s*(?:{leading})){anywhere}[\\s\\S]*"}
    if not layout.choice.tools:
        return text
    marked = tuple(begin for begin in family.begins if begin.startswith(family.triggers))
    after_text = [_sequence(text, _calls(layout, marked))] if marked else []
    return _either(text, _sequence(_GAP, _calls(layout)), *after_text)


def _calls(layout: Layout, begins: tuple[str, ...] = ()) -> Format:
    family, tools = layout.family, layout.choice.tools
    # Raw input may hold any marker, so such a call stands alone and the reply's end delimits it.
    options = [_raw_call(family, tool) for tool in tools if tool.grammar is not None]
    if tags := [tag for tool in tools if tool.grammar is None for tag in _tags(family, tool)]:
        listed = {
            "type": "tags_with_separator",
            "tags": tags,
            "separator": family.separator or "",
            "at_least_one": True,
            "stop_after_first": layout.one_call,
        }
        options.append(_sequence(listed, _forms(family.ends)))
    return _sequence(_forms(begins or family.begins), _either(*options))


def _tags(family: Family, tool: Tool) -> list[Format]:
    """One tag for each way to write a call up to the tool's name."""
    rests: dict[str, list[str]] = {}
    for head in family.heads:
        before, after = head.split("$name")
        rests.setdefault(before, []).append(after)
    tags = []
    for before, afters in rests.items():
        fixed, slot, varying = (before + tool.name).partition("$")
        content = _sequence(
            _forms([slot + varying + after for after in afters]),
            _arguments(family, tool),
            _forms(family.tails),
        )
        tags.append({"type": "tag", "begin": fixed, "content": content, "end": ""})
    return tags


def _arguments(family: Family, tool: Tool) -> Format:
    style = family.parameters.style if family.parameters else "json"
    try:
        schema = _Json(Constraint.json_schema(tool.schema).source)
    except GrammarError as error:
        raise RequestError(f"tool {tool.name!r}: {error}", tool.param) from error
    return {"type": "json_schema", "json_schema": schema, "style": style}


def _raw_call(family: Family, tool: Tool) -> Format:
    assert tool.grammar is not None
    before, after = family.raw_frame(INPUT)
    return _sequence(
        _forms([fill(head, name=tool.name) for head in family.heads]),
        _literal(before),
        _embedded(tool.grammar),
        _literal(after + family.tails[0] + family.ends[0]),
    )


def _embedded(constraint: Constraint) -> Format:
    kind, source = constraint.kind, constraint.source
    if kind == "regex":
        return {"type": "regex", "pattern": source}
    if kind in ("ebnf", "lark"):
        return {"type": "grammar", "grammar": source, "syntax": kind}
    source = source.removeprefix("\ufeff")
    try:
        parsed = json.loads(source, parse_int=str)
    except (ValueError, RecursionError) as error:
        raise GrammarError(f"not valid JSON: {error}") from None
    if kind == "choice":
        return _either(*[_plain(str(each)) for each in parsed])
    if kind == "json_schema":
        return {"type": "json_schema", "json_schema": _Json(source)}
    return {"type": "sequence", "elements": [_Json(source)]}


def _forms(forms: tuple[str, ...] | list[str]) -> Format:
    def part(position: int, piece: str) -> Format:
        return {"type": "regex", "pattern": SLOTS[piece]} if position % 2 else _literal(piece)

    return _either(*[_sequence(*[part(*each) for each in enumerate(pieces(f))]) for f in forms])


def _literal(text: str) -> Format:
    return {"type": "const_string", "value": text}


def _plain(text: str) -> Format:
    """Exactly that text. A literal would let a special token stand for its name."""
    return (
        _literal(text) if _WORDS.fullmatch(text) else {"type": "regex", "pattern": re.escape(text)}
    )


def _text(*excludes: str) -> Format:
    return {"type": "any_text", "excludes": list(excludes)}


def _optional(content: Format) -> Format:
    return {"type": "optional", "content": content}


def _sequence(*elements: Format) -> Format:
    kept = [each for each in elements if each != _literal("")] or [_literal("")]
    return kept[0] if len(kept) == 1 else {"type": "sequence", "elements": kept}


def _either(*elements: Format) -> Format:
    return elements[0] if len(elements) == 1 else {"type": "or", "elements": list(elements)}
