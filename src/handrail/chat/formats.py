"""How a model writes calls and reasoning. The grammar and the parser are both derived from this."""

import json
import re
import string
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from handrail.grammar.frontends.schema import ARRAY, BOOLEAN, NULL, NUMBER, OBJECT, STRING
from handrail.grammar.frontends.tags.styles import GEMMA_QUOTE, MARKUPS, Markup

NAME = r"[\w.:/-]{1,256}"
# What the model may write in each slot of a head or a tail, apart from `$name`.
SLOTS = {"index": "[0-9]{1,6}", "id": "[A-Za-z0-9]{1,9}"}
# Some chat templates print these as Python does, and their models have learnt it.
PYTHON_CONSTANTS = {"True": "true", "False": "false", "None": "null"}
_KINDS = {str: STRING, bool: BOOLEAN, int: NUMBER, float: NUMBER, list: ARRAY, dict: OBJECT}
_KINDS[type(None)] = NULL


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def pieces(form: str) -> list[str]:
    """Split a form into text, slot name, text, ..., text."""
    return re.split(r"\$(name|index|id|key)", form)


def spaced(text: str) -> str:
    """The text, with a space at each other place where a model may put whitespace."""
    return text.replace('{"', '{ "').replace("><", "> <")


def fill(form: str, **slots: object) -> str:
    return string.Template(form).safe_substitute(slots)


@dataclass(frozen=True)
class Reasoning:
    """A block of free text that comes before the answer."""

    names: tuple[str, ...]
    start: str
    end: str
    gap: str = ""  # what the model writes between the block and its answer
    always: bool = False  # the model opens a block in every reply
    instead: str = ""  # what the model writes in the block's place when it does not reason
    signs: tuple[str, ...] = ()  # texts that show the format, in a template that has no marker

    @property
    def name(self) -> str:
        return self.names[0]


@dataclass(frozen=True)
class Parameters:
    """Arguments that are not a JSON object. Their markers are in the table of styles."""

    style: str  # of a structural tag's `json_schema` format
    padding: str = ""  # layout at both ends of a value
    after: str = ""  # layout after an element
    after_key: str = ""

    @property
    def has_elements(self) -> bool:
        return self.style in MARKUPS

    @property
    def markup(self) -> Markup:
        return MARKUPS[self.style]

    def write(self, arguments: Mapping[str, Any]) -> str:
        if self.style == "pythonic":
            return f"({', '.join(f'{key}={as_json(value)}' for key, value in arguments.items())})"
        if self.style == "gemma":
            return _as_gemma(arguments)
        return "".join(self._element(*each) for each in arguments.items())

    def _element(self, key: str, value: Any) -> str:
        markup, kind = self.markup, _KINDS.get(type(value), ~STRING)
        head = next(head for head, kinds in markup.heads if kinds & kind)
        text = value if kind == STRING else as_json(value)
        if markup.item_heads and kind in (ARRAY, OBJECT):
            members = value.items() if kind == OBJECT else [("item", each) for each in value]
            text = "".join(self._element(*each) for each in members)
        opening = markup.opener + key + markup.key_closer + self.after_key + head
        closing = markup.closer.format(key=key) + self.after
        return opening + self.padding + text + self.padding + closing


def _as_gemma(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{_as_gemma(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_as_gemma, value)) + "]"
    return GEMMA_QUOTE + value + GEMMA_QUOTE if isinstance(value, str) else as_json(value)


@dataclass(frozen=True)
class Frame:
    """The markers round the text of an answer. Calls take the place of `end`."""

    start: str = ""
    end: str = ""
    always: bool = True  # False: the model writes them only in some modes


NO_FRAME = Frame()


@dataclass(frozen=True)
class Channels:
    """The frames round the text of a model that puts each message on a channel."""

    answer: str
    preamble: tuple[str, str]  # round the text that comes before a call
    stops: tuple[str, ...]  # markers that end the reply


@dataclass(frozen=True)
class Family:
    """A format of tool calls: `begin head ARGUMENTS tail (separator head ARGUMENTS tail)* end`.

    Each tuple lists the spellings that are accepted, the usual one first.
    """

    names: tuple[str, ...]
    signs: tuple[str, ...]  # all are in its templates: for those that render no calls, and for ties
    triggers: tuple[str, ...]  # free text ends, and calls begin, at one of these
    heads: tuple[str, ...]  # hold `$name`, and perhaps `$index` or `$id`
    tails: tuple[str, ...] = ("",)
    begins: tuple[str, ...] = ("",)
    ends: tuple[str, ...] = ("",)
    separator: str | None = ""  # None: one call in a reply
    leading: tuple[str, ...] = ()  # begin a call at the start of a reply, and are text elsewhere
    parameters: Parameters | None = None  # None: a JSON object
    call_id: str | None = None  # the form of id that the template insists on
    reasoning: Reasoning | None = None  # used if the template holds one of its markers
    channels: Channels | None = None
    calls_end_reasoning: bool = False  # calls may begin while the block is still open
    trained: bool = True  # False: the model knows the format from its prompt alone
    one_call_per_message: bool = False  # the template renders no more
    frame: Frame = NO_FRAME
    sorts_keys: bool = False  # the template sorts keys, so the model knows no declared order

    def __post_init__(self) -> None:
        if not self.names or not self.heads or any(h.count("$name") != 1 for h in self.heads):
            raise ValueError("a family needs a name, and heads that each hold $name once")
        if not all(self.triggers) or not (self.tails and self.begins and self.ends):
            raise ValueError("a family's triggers, tails, begins and ends cannot be empty")
        starts = self.triggers + self.leading
        for opening in self.openings():
            if self.channels is None and not opening.startswith(starts):
                raise ValueError(f"{opening!r} starts with none of the family's triggers")

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def style(self) -> str:
        """How the arguments are spelled: a style of a structural tag's `json_schema` format."""
        return self.parameters.style if self.parameters else "json"

    @property
    def begins_after_text(self) -> list[str]:
        """The `begins` that need not lead the reply."""
        return [each for each in self.begins if not self.leading or each.startswith(self.triggers)]

    def shows_in(self, template: str) -> bool:
        template = template.replace("\r\n", "\n")
        return bool(self.signs) and all(sign in template for sign in self.signs)

    def openings(self) -> Iterator[str]:
        return (begin + head for begin in self.begins for head in self.heads)

    def texts(self) -> Iterator[str]:
        """Every piece of text in the description, for finding the special tokens among them."""
        yield from (*self.openings(), *self.tails, *self.ends, self.separator or "")
        yield self.write_arguments({"text": "a", "size": 1})
        yield from (self.frame.start, self.frame.end)
        if self.channels:
            yield from (self.channels.answer, *self.channels.preamble, *self.channels.stops)

    def write_arguments(self, arguments: Mapping[str, Any]) -> str:
        return self.parameters.write(arguments) if self.parameters else as_json(arguments)

    def raw_frame(self, key: str) -> tuple[str, str]:
        """The text round the value of an only argument that is a string."""
        before, after = self.write_arguments({key: "VALUE"}).split("VALUE")
        return before, after
