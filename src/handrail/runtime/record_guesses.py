"""Guesses how a JSON reply goes on: its layout, its keys, and values that the prompt spells out.

A guess decides nothing but how many passes a reply takes, so these are rules of thumb. Each comes
with the chance that it is right, which says how many rows of a pass it is worth.
"""

import re
from functools import cached_property
from typing import NamedTuple

from handrail.matching.matcher import Matcher
from handrail.runtime.assist.cursor import JsonCursor, Phase
from handrail.runtime.assist.dates import find_dates

_SURE, _LIKELY, _EVEN, _UNLIKELY = 0.97, 0.85, 0.6, 0.35
_LONGEST_SOURCE = 4096  # bytes of the user's text in which values are looked for
_LONGEST_VALUE = 96  # bytes
_MOST_OPTIONS = 24  # of a string that counts as closed

_WORD = rb"[\w\x80-\xff&@+/'-]*(?:[.:]\w[\w@/-]*)*"
_NAME = rb"[A-Z]%s(?: [A-Z]%s)*" % (_WORD, _WORD)
_NAMES = re.compile(rb"(?<!\w)" + _NAME)
_REST_OF_WORD = re.compile(_WORD)
_REST_OF_NAME = re.compile(rb"(?: [A-Z]%s)*" % _WORD)
_REST_OF_PHRASE = re.compile(rb'.*?(?=[.,;:!?](?:\s|\Z)|["\n]| and | or |\Z)')
_NEXT_IN_LIST = re.compile(rb"(?:,? (?:and|or)|[,;]) (?=\w)")
_NUMBERS = re.compile(rb"(?<![\w.,/:-])\d+(?:,\d{3})*(?:\.\d+)?(?![\w/:-])")
_FIRST_INDENT = re.compile(rb"[{\[]\n( +|\t)")
_LAST_STRING = re.compile(rb'"([^"]+)"\s*,?\s*"?\Z')


class Guess(NamedTuple):
    text: bytes
    chance: float


class RecordGuesser:
    def __init__(self, prompt: bytes, user_text: str) -> None:
        self._prompt, self._folded = prompt, prompt.lower()
        self._source = (user_text.encode(errors="ignore") or prompt)[-_LONGEST_SOURCE:]

    def guess(self, reply: bytearray, cursor: JsonCursor, matcher: Matcher) -> list[Guess]:
        """What follows `reply`, at which `cursor` and `matcher` stand. The grammar has a choice."""
        if cursor.phase in (Phase.BEFORE_KEY, Phase.BEFORE_VALUE):
            if space := _layout(reply, cursor, matcher):
                return [space]
            if cursor.phase == Phase.BEFORE_KEY:
                return [Guess(b'"', _SURE)]
            return self._value(reply, cursor, matcher)
        if cursor.phase == Phase.AFTER_VALUE and cursor.path:
            return self._after_value(reply, cursor, matcher)
        begun = bytes(reply[cursor.start :][: _LONGEST_VALUE + 1])
        if cursor.phase == Phase.LITERAL:
            return self._number(reply, begun) or self._after_value(reply, cursor, matcher)
        if cursor.phase not in (Phase.KEY, Phase.STRING) or len(begun) > _LONGEST_VALUE:
            return []
        if options := _options(matcher):
            if cursor.phase == Phase.STRING:
                return [self._option(begun, options)]
            required = matcher.completion().partition(b'"')[0]
            return [Guess((required if required in options else options[0]) + b'"', _EVEN)]
        return self._string(reply, cursor, matcher, begun)

    def _value(self, reply: bytearray, cursor: JsonCursor, matcher: Matcher) -> list[Guess]:
        allowed = matcher.next_bytes()
        may_be_null = b"n" in allowed
        if b'"' in allowed:
            if not may_be_null:
                return [Guess(b'"', _SURE)]
            matcher.accept_text(b'"')
            options = _options(matcher)
            matcher.rollback()
            is_said = any(map(self._says, options)) if options else self._unused_name(reply)
            return [Guess(b'"' if is_said else b"null", _LIKELY if options and is_said else _EVEN)]
        for opening in (b"[", b"{"):
            if opening in allowed:
                return [Guess(opening, _EVEN if may_be_null else _SURE)]
        if b"t" in allowed:
            return [Guess(b"true", _UNLIKELY)]
        return self._number(reply, b"") or [Guess(b"null", _EVEN)]

    def _after_value(self, reply: bytearray, cursor: JsonCursor, matcher: Matcher) -> list[Guess]:
        if not cursor.path:
            return []
        allowed, is_object = matcher.next_bytes(), cursor.path[-1].is_object
        indent = _indent(reply, len(cursor.path) - 1)
        ending = (indent or b"") + (b"}" if is_object else b"]")
        if b"," not in allowed:
            return [Guess(ending.removeprefix(bytes(reply[len(reply.rstrip()) :])), _LIKELY)]
        if ending[0] not in allowed:
            return [Guess(b",", _LIKELY)]
        if is_object:
            has_more = self._unused_name(reply) or self._number(reply, b"")
            return [Guess(b"," if has_more else ending, _EVEN)]
        return [Guess(b"," if self._next_item(reply) else ending, _LIKELY)]

    def _option(self, begun: bytes, options: list[bytes]) -> Guess:
        """The rest of a closed string: an option that the user's text has, or else the first."""
        said = [option for option in options if self._says(begun + option)]
        return Guess((said or options)[0] + b'"', _LIKELY if said else _UNLIKELY)

    def _string(
        self, reply: bytearray, cursor: JsonCursor, matcher: Matcher, begun: bytes
    ) -> list[Guess]:
        for date in self._dates if matcher.next_bytes().strip(b"-").isdigit() else ():
            if date.startswith(begun) and date not in reply:
                return [Guess(date[len(begun) :] + b'"', _SURE if begun else _LIKELY)]
        if begun:
            return self._copy(begun)
        if cursor.path and not cursor.path[-1].is_object and (item := self._next_item(reply)):
            return [Guess(item + b'"', _LIKELY)]
        name = self._unused_name(reply)
        return (
            [Guess(name + b'"', _UNLIKELY if name.startswith(b"The ") else _EVEN)] if name else []
        )

    def _copy(self, begun: bytes) -> list[Guess]:
        """The rest of a string that the prompt has, in whatever case."""
        if (at := self._find(begun)) < 0:
            return []
        rest = self._prompt[at + len(begun) : at + len(begun) + _LONGEST_VALUE]
        word = _match(_REST_OF_WORD, rest)
        is_name = self._prompt[at : at + 1].isupper()
        more = _match(_REST_OF_NAME if is_name else _REST_OF_PHRASE, rest[len(word) :])
        if begun.istitle() and not is_name:
            more = more.title()
        is_clear = is_name or not more
        guesses = [Guess(word, _SURE), Guess(more, _LIKELY if is_clear else _EVEN)]
        return [*(guess for guess in guesses if guess.text), Guess(b'"', _LIKELY)]

    def _next_item(self, reply: bytearray) -> bytes:
        """What the prompt lists after the reply's last string, in the case that that was given."""
        last = _LAST_STRING.search(reply[-2 * _LONGEST_VALUE :])
        if last is None or (at := self._find(bytes(last[1]))) < 0:
            return b""
        if not (joint := _NEXT_IN_LIST.match(self._prompt, at + len(last[1]))):
            return b""
        rest = self._prompt[joint.end() : joint.end() + _LONGEST_VALUE]
        item = _match(_NAMES, rest) or _match(_REST_OF_PHRASE, rest)
        return item.title() if last[1].istitle() and item.islower() else item

    def _number(self, reply: bytearray, begun: bytes) -> list[Guess]:
        """The rest of the first number in the user's text that the reply has not used."""
        used = _NUMBERS.findall(reply[-_LONGEST_SOURCE : len(reply) - len(begun)])
        fitting = [x for x in self._numbers if x.startswith(begun) and x not in used]
        if not fitting or fitting[0] == begun:
            return []
        chance = (
            (_SURE if begun else _LIKELY) if len(fitting) == 1 else _EVEN if begun else _UNLIKELY
        )
        return [Guess(fitting[0][len(begun) :], chance)]

    def _unused_name(self, reply: bytearray) -> bytes:
        recent = reply[-_LONGEST_SOURCE:]
        return next((name for name in self._names if name.split()[-1] not in recent), b"")

    def _find(self, begun: bytes) -> int:
        """Where the prompt last has `begun`: if it can, as it is spelt and at a word's start."""
        for text, wanted in ((self._prompt, begun), (self._folded, begun.lower())):
            for before in (b" ", b"\n"):
                if (at := text.rfind(before + wanted)) >= 0:
                    return at + 1
        return self._prompt.rfind(begun)

    def _says(self, option: bytes) -> bool:
        return option.lower().replace(b"_", b" ") in self._folded_source

    @cached_property
    def _folded_source(self) -> bytes:
        return self._source.lower()

    @cached_property
    def _names(self) -> list[bytes]:
        """Runs of capitalised words, less those of dates and a word that only begins a sentence."""
        names = []
        for found in _NAMES.finditer(self._undated):
            words = found[0].split()
            is_first = self._undated[: found.start()].rstrip()[-1:] in b".!?"
            if is_first and len(words) != 2 and words[0] != b"The":
                del words[0]
            names.append(b" ".join(words))
        return [name for name in names if len(name) > 1]

    @cached_property
    def _numbers(self) -> list[bytes]:
        return [number.replace(b",", b"") for number in _NUMBERS.findall(self._undated)]

    @cached_property
    def _dates(self) -> list[bytes]:
        found = find_dates(self._source.decode(errors="ignore"))
        return [b"%04d-%02d-%02d" % (x.year, x.month, x.day) for x in found if x.year and x.day]

    @cached_property
    def _undated(self) -> bytes:
        text = self._source.decode(errors="ignore")
        for date in find_dates(text):
            text = text[: date.start] + "~" * (date.end - date.start) + text[date.end :]
        return text.encode()


def _match(pattern: re.Pattern[bytes], text: bytes) -> bytes:
    found = pattern.match(text)
    return found[0] if found else b""


def _indent(reply: bytearray, depth: int) -> bytes | None:
    """The line break before something at `depth`, if the reply is indented.

    Until it shows otherwise, a reply that is all JSON is taken to be, by two spaces.
    """
    if found := _FIRST_INDENT.search(reply, 0, _LONGEST_SOURCE):
        is_whole = reply[found.end() :].strip()
        return b"\n" + (bytes(found[1]) if is_whole else b"  ") * depth
    return b"\n" + b"  " * depth if reply.strip() in (b"{", b"[") else None


def _layout(reply: bytearray, cursor: JsonCursor, matcher: Matcher) -> Guess | None:
    """The whitespace that is still to come before a key or a value."""
    so_far, before = bytes(reply[cursor.gap :]), reply[cursor.gap - 1 : cursor.gap]
    indent = None if before == b":" else _indent(reply, len(cursor.path))
    whole = indent or (b"" if before in b"{[" else b" ")
    rest = whole.removeprefix(so_far) if whole.startswith(so_far) else b""
    if not rest or rest[0] not in matcher.next_bytes():
        return None
    return Guess(rest, _LIKELY if before in b"{[" and not so_far else _SURE)


def _options(matcher: Matcher) -> list[bytes]:
    """Each way to end the string that `matcher` is in, less its quote, if there are only a few."""
    found: list[bytes] = []
    pending = [b""]
    while pending:
        text = pending.pop()
        matcher.accept_text(text)
        forced = matcher.forced_bytes()
        ways = [forced] if forced else [bytes([byte]) for byte in matcher.next_bytes()[::-1]]
        matcher.rollback()
        if len(found) + len(pending) + len(ways) > _MOST_OPTIONS or len(text) > _LONGEST_VALUE:
            return []
        for way in ways:
            rest, quote, _ = way.partition(b'"')
            (found if quote else pending).append(text + rest)
    return found
