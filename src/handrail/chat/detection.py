"""Finds a template's family by having it render a call, and seeing which family reads that back."""

import json
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from handrail.chat.families import GENERIC, families_named, find_family
from handrail.chat.formats import Family, fill, pieces
from handrail.chat.history import write_calls
from handrail.chat.layout import ReplyLayout
from handrail.chat.parser import Parser
from handrail.chat.tools import Tool, ToolChoice

PROBE_TOOL = Tool(
    "probe_tool",
    {"type": "object", "properties": {"probe_key": {"type": "string", "description": "A key."}}},
    "probe_description",
)
PROBE_ARGUMENTS = {"probe_key": "probe_value"}

RenderCall = Callable[[Mapping[str, Any] | str, str], str]
"""Gives the assistant's turn for a call of `PROBE_TOOL`, from its arguments and its id."""


def detect_family(name: str | None, template: str, render: RenderCall) -> tuple[Family, bool]:
    """The family, of that name if one is given, and whether it is the template's own."""

    @cache
    def renderings(id_form: str | None) -> list[str]:
        call_id = fill(id_form or "$id", name=PROBE_TOOL.name, index=0, id="probecall")
        texts = [render(each, call_id) for each in (PROBE_ARGUMENTS, json.dumps(PROBE_ARGUMENTS))]
        return [text for text in texts if "probe_value" in text]

    def fit(family: Family) -> tuple[int, bool, bool]:
        """One format may lie inside another, so the family that reads the most text wins."""
        texts = renderings(family.call_id)
        usual = write_calls(family, [{"name": PROBE_TOOL.name, "arguments": PROBE_ARGUMENTS}])
        read = max((_read_back(family, text) for text in texts), default=0)
        return read, any(usual in text for text in texts), family.shows_in(template)

    if not renderings(None):  # some templates only list the tools, and teach the format in words
        family = find_family(name, template)
        return family, family.shows_in(template)
    best = max((each for each in families_named(name) if each.trained), key=fit, default=GENERIC)
    if best.trained and fit(best)[0]:
        return best, True
    return (find_family(name, template) if name else GENERIC), False


def _read_back(family: Family, text: str) -> int:
    """How many characters of the text, whitespace aside, the family reads as the probe's call."""
    starts = [text.find(trigger) for trigger in family.triggers if trigger in text]
    # With no marker, a call must lead the reply, or it might lie inside markers that are unknown.
    if any(text.lstrip().startswith(pieces(each)[0].strip()) for each in family.openings()):
        starts.append(0)
    if not starts:
        return 0
    text = text[min(starts) :]
    parser = Parser(ReplyLayout(family, ToolChoice("required", (PROBE_TOOL,))))
    parser.feed(text)
    parser.finish()
    reply = parser.reply
    if ["".join(call.arguments.split()) for call in reply.tool_calls] != [_ARGUMENTS]:
        return 0
    return len("".join(text.split())) - len("".join(reply.content.split()))


_ARGUMENTS = json.dumps(PROBE_ARGUMENTS, separators=(",", ":"))
