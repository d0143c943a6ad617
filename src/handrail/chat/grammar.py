"""A reply's constraint: the reasoning, the answer and the calls that its layout allows."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from handrail.chat.formats import SLOTS, Family, fill, pieces, spaced
from handrail.chat.layout import ReplyLayout
from handrail.chat.tools import INPUT, Tool
from handrail.constraints import (
    FreeText,
    JsonSchema,
    Named,
    OneOf,
    Prefixed,
    Regex,
    Repeat,
    Sequence,
    Tag,
    Text,
)
from handrail.errors import GrammarError
from handrail.grammar.context import Context
from handrail.grammar.terms import Term
from handrail.matching.constraint import Constraint

RESPONSE = "response_format"  # the `param` of the part that holds the response
_GAP = Regex("[ \\n]{0,2}")
_NOTHING = Text("")


@dataclass(frozen=True)
class _Refused(Constraint):
    """A fault that is found before compiling, and is reported with those that compiling finds."""

    kind = "refused"
    reason: str

    def lower(self, context: Context) -> Term:
        raise GrammarError(self.reason)


def reply_constraint(layout: ReplyLayout) -> Constraint | None:
    """The constraint on what is left to write of a reply, or None if any text will do."""
    whole = _reply(layout)
    return Prefixed(whole, layout.prefill) if whole and layout.prefill else whole


def _reply(layout: ReplyLayout) -> Constraint | None:
    free = not layout.offered and layout.channels is None
    free = free and not (layout.response and layout.response_frame.end)
    if free and (layout.block == "closed" or (layout.response is None and layout.budget is None)):
        return layout.response
    calls = _calls(layout)
    reasoning = layout.reasoning
    if reasoning is None or layout.block == "closed":
        return _answer(layout, calls)
    spent = layout.budget == 0  # the prefill is no part of the budget
    thought = Text(layout.prefill) if spent else FreeText(layout.thought_ends, layout.budget)
    rest = _sequence(Text(reasoning.end), _answer(layout, calls, gap=reasoning.gap))
    if layout.early_triggers:
        rest = _either(rest, _sequence(_forms(layout.family.begins), calls))
    if layout.block == "open":
        return _sequence(thought, rest)
    block = _sequence(_NOTHING if layout.channels else _GAP, Text(reasoning.start), thought, rest)
    if layout.block == "required":
        return block
    direct = _answer(layout, calls, banned=(reasoning.start,))
    return _either(block, _sequence(_optional(Text(reasoning.instead)), direct))


def _answer(
    layout: ReplyLayout, calls: Constraint, gap: str | None = None, banned: tuple[str, ...] = ()
) -> Constraint:
    """What follows the reasoning. `gap` is None if there was none in this reply."""
    mode, begin = layout.choice.mode, _forms(layout.family.begins)
    response = layout.response and Named(layout.response, RESPONSE)
    lead: Constraint = _GAP
    if layout.channels is not None:
        start, end = layout.channels.preamble
        content = _sequence(Text(layout.channels.answer), response or FreeText())
        speaks = response is None and mode != "required"
        lead = _optional(Tag(FreeText((end,)), start, end)) if speaks else _NOTHING
    elif response is not None:
        before = Text(gap or "") if gap is None or layout.exact_gap else _GAP
        frame = layout.response_frame
        content = _sequence(before, Text(frame.start), response, Text(frame.end))
    elif mode == "required":
        if layout.preamble.strip():
            begin = _forms(layout.family.begins_after_text)
        return _sequence(Text(layout.preamble), _GAP, begin, calls)
    else:
        return _free_answer(layout, calls, banned)
    if mode == "none":
        return content
    calls = _sequence(lead, begin, calls)
    return calls if mode == "required" else _either(content, calls)


def _free_answer(layout: ReplyLayout, calls: Constraint, banned: tuple[str, ...]) -> Constraint:
    family, frame = layout.family, layout.frame
    banned += (family.triggers if layout.offered else ()) + ((frame.end,) if frame.end else ())
    begun = _sequence(_forms(family.begins), calls)
    if not (family.leading and layout.offered):
        ending = _either(begun, Text(frame.end)) if layout.choice.tools else Text(frame.end)
        return _sequence(_optional(Text(frame.start)), FreeText(banned), _optional(ending))
    anywhere = "".join(f"(?![\\s\\S]*{re.escape(marker)})" for marker in banned)
    # The parser takes a call in any layout, so the text may begin like one in none.
    leading = "|".join("\\s*".join(map(re.escape, spaced(each).split())) for each in family.leading)
    text = Regex(f"(?a)(?!\\s*(?:{leading})){anywhere}[\\s\\S]*")
    if not layout.choice.tools:
        return text
    after_text = _sequence(text, _forms(family.begins_after_text), calls)
    return _either(text, _sequence(_GAP, begun), after_text)


def _calls(layout: ReplyLayout) -> Constraint:
    """The calls of one reply, after the family's `begin`."""
    family, tools = layout.family, layout.choice.tools
    # Raw input may hold any marker, so such a call stands alone and the reply's end delimits it.
    options = [_raw_call(family, tool) for tool in tools if tool.grammar is not None]
    if tags := [tag for tool in tools if tool.grammar is None for tag in _tags(layout, tool)]:
        listed = call = _either(*tags)
        if not layout.one_call and (family.begins, family.separator) == (("",), "\n"):
            listed = Repeat(_sequence(call, _GAP), 1)  # templates differ in the lines between calls
        elif not layout.one_call:
            listed = Repeat(call, 1, None, family.separator or "")
        options.append(_sequence(listed, _forms(family.ends)))
    return _either(*options)


def _tags(layout: ReplyLayout, tool: Tool) -> list[Tag]:
    """One tag for each way to write a call up to the tool's name."""
    family = layout.family
    arguments = Named(
        _arguments(layout, tool), tool.param, tool.name, layout.choice.lenient, tool.notes
    )
    rests: dict[str, list[str]] = {}
    for head in family.heads:
        before, after = head.split("$name")
        rests.setdefault(before, []).append(after)
    tags = []
    for before, afters in rests.items():
        fixed, slot, varying = (before + tool.name).partition("$")
        head_end = _forms([slot + varying + after for after in afters])
        tags.append(Tag(_sequence(head_end, arguments, _forms(family.tails)), fixed))
    return tags


def _arguments(layout: ReplyLayout, tool: Tool) -> Constraint:
    family, properties = layout.family, tool.schema.get("properties")
    types = (tool.parameters or {}).get("type", "object")
    if types != "object" and not (isinstance(types, list) and "object" in types):
        return _Refused('`type` must be "object"')
    if (form := family.parameters) and form.has_elements and isinstance(properties, Mapping):
        # Keys are not escaped in an element, so one that holds the next marker cannot be read.
        marker = (form.markup.key_closer or form.markup.heads[0][0]).split()[0]
        for key in properties:
            if marker in key or len(key) > 1024:
                reason = f"this model's format cannot spell the `properties` key {key[:100]!r}"
                return _Refused(reason)
    options = layout.options.updated(any_order=family.sorts_keys or None)
    try:
        return JsonSchema.of_schema(tool.schema, options, family.style)
    except GrammarError as error:
        return _Refused(str(error))


def _raw_call(family: Family, tool: Tool) -> Constraint:
    assert tool.grammar is not None
    before, after = family.raw_frame(INPUT)
    return _sequence(
        _forms([fill(head, name=tool.name) for head in family.heads]),
        Text(before),
        Named(tool.grammar, tool.param, tool.name),
        Text(after + family.tails[0] + family.ends[0]),
    )


def _forms(forms: Iterable[str]) -> Constraint:
    """Any one of some spellings, with a pattern in each slot."""

    def part(position: int, piece: str) -> Constraint:
        return Regex(SLOTS[piece]) if position % 2 else Text(piece)

    return _either(*[_sequence(*[part(*each) for each in enumerate(pieces(f))]) for f in forms])


def _sequence(*parts: Constraint) -> Constraint:
    kept = [each for each in parts if each != _NOTHING] or [_NOTHING]
    return kept[0] if len(kept) == 1 else Sequence(tuple(kept))


def _optional(part: Constraint) -> Constraint:
    return part if part == _NOTHING else Repeat(part, 0, 1)


def _either(*parts: Constraint) -> Constraint:
    return parts[0] if len(parts) == 1 else OneOf(parts)
