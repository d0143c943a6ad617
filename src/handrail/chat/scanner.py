"""Reading text that arrives in pieces.

Each method is a generator that yields when it needs more text. None looks further ahead than a
fixed bound, so a stream costs time in proportion to its length, however it is split.
"""

import re
from collections.abc import Callable, Generator, Iterable, Sequence
from functools import lru_cache
from typing import TypeVar

from handrail.chat.formats import NAME, SLOTS, pieces, spaced

T = TypeVar("T")
Reading = Generator[None, None, T]
Sink = Callable[[str], object]

_GAP = r"[ \t\r\n]{0,128}"
_SLOTS = {**SLOTS, "name": NAME, "key": r"[\s\S]{0,1024}?"}
_STRUCTURE = re.compile(r'["{}\[\]]')
_IN_STRING = re.compile(r'["\\]')
_SPACE = re.compile(r"\s*")


@lru_cache(maxsize=512)
def _patterns(form: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Patterns for a form in any layout: the whole of it, and a part that ends the text."""
    atoms = [_GAP]
    for position, piece in enumerate(pieces(form.strip())):
        if position % 2:
            atoms.append(f"(?P<{piece}>{_SLOTS[piece]})")
            continue
        for char in spaced(piece):
            atom = _GAP if char.isspace() else re.escape(char)
            if (atom, atoms[-1]) != (_GAP, _GAP):
                atoms.append(atom)
    if form.strip().endswith("$name"):
        atoms.append(r"(?=[^\w.:/-])")
    partial = "".join(f"(?:{atom}|\\Z)" for atom in atoms) + r"\Z"
    return re.compile("".join(atoms)), re.compile(partial)


@lru_cache(maxsize=512)
def _any_of(markers: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, markers)) or "(?!)")


class Scanner:
    def __init__(self) -> None:
        self.text = ""
        self.at = 0
        self.ended = False

    def push(self, text: str) -> None:
        self.text = self.text[self.at :] + text
        self.at = 0

    def peek(self, forms: Iterable[str]) -> Reading[re.Match[str] | None]:
        """The first of the forms that comes next, if any does."""
        for form in forms:
            if not form.strip():
                continue
            whole, partial = _patterns(form)
            while not (found := whole.match(self.text, self.at)):
                if self.ended or not partial.match(self.text, self.at):
                    break
                yield
            if found:
                return found
        return None

    def take(self, forms: Iterable[str]) -> Reading[re.Match[str] | None]:
        if found := (yield from self.peek(forms)):
            self.at = found.end()
        return found

    def drop_unfinished(self, forms: Iterable[str]) -> bool:
        """If the text has ended part of the way through one of the forms, pass over that part."""
        cut = self.ended and any(_patterns(form)[1].match(self.text, self.at) for form in forms)
        if cut:
            self.at = len(self.text)
        return cut

    def skip(self, literal: str) -> Reading[None]:
        """Pass over exactly that text, if it comes next."""
        while not self.text.startswith(literal, self.at):
            if self.ended or not literal.startswith(self.text[self.at : self.at + len(literal)]):
                return
            yield
        self.at += len(literal)

    def next_char(self) -> Reading[str]:
        """Take one character, or give "" at the end."""
        while self.at == len(self.text):
            if self.ended:
                return ""
            yield
        self.at += 1
        return self.text[self.at - 1]

    def skip_space(self) -> Reading[str]:
        """Pass over whitespace, and give the next character, or "" at the end."""
        while True:
            space = _SPACE.match(self.text, self.at)
            assert space is not None
            self.at = space.end()
            if self.at < len(self.text) or self.ended:
                return self.text[self.at : self.at + 1]
            yield

    def until(self, markers: tuple[str, ...], sink: Sink) -> Reading[str | None]:
        """Send on the text before the next marker. Stop in front of it, and say which it is."""
        pattern = _any_of(markers)
        while True:
            if found := pattern.search(self.text, self.at):
                self.send(found.start(), sink)
                return found.group()
            if self.ended:
                self.send(len(self.text), sink)
                return None
            self.send(self._undecided(markers), sink)
            yield

    def rest(self, sink: Sink, endings: Sequence[str] = ()) -> Reading[bool]:
        """Send on all the text but for an ending that closes it. Say whether one does."""
        while not self.ended:
            self.send(self._undecided(endings), sink)
            yield
        closing = [each for each in endings if self.text.endswith(each, self.at)]
        self.send(len(self.text) - max(map(len, closing), default=0), sink)
        self.at = len(self.text)
        return bool(closing)

    def container(self, sink: Sink) -> Reading[bool]:
        """Send on the JSON object or array that comes next. Say whether it was closed."""
        depth, in_string = 0, False
        while True:
            at = self.at
            while found := (_IN_STRING if in_string else _STRUCTURE).search(self.text, at):
                char, at = found.group(), found.end()
                if char == "\\":
                    at += 1
                elif char == '"':
                    in_string = not in_string
                elif (depth := depth + (1 if char in "{[" else -1)) == 0:
                    self.send(at, sink)
                    return True
            # A backslash at the very end waits for the character that it escapes.
            waits = at > len(self.text) and not self.ended
            self.send(len(self.text) - waits, sink)
            if self.ended:
                return False
            yield

    def send(self, end: int, sink: Sink) -> None:
        if end > self.at:
            sink(self.text[self.at : end])
            self.at = end

    def _undecided(self, markers: Sequence[str]) -> int:
        """Where the longest end of the text starts that may be the start of a marker."""
        start = len(self.text)
        for marker in markers:
            at = max(self.at, len(self.text) - len(marker))
            while 0 <= (at := self.text.find(marker[0], at)) < start:
                if marker.startswith(self.text[at:]):
                    start = at
                at += 1
        return start
