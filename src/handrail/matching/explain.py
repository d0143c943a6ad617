"""Says where a text leaves a grammar, and what could have stood there."""

import unicodedata
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from handrail.matching.bitmask import allocate_bitmask
from handrail.matching.compiler import Grammar
from handrail.matching.matcher import Matcher
from handrail.vocabulary import Vocabulary

_MOST_LISTED = 12
_EXCERPT = 40
_WHITESPACE = frozenset(" \t\n\r")


@dataclass(frozen=True)
class Mismatch:
    """The first place at which a text can no longer be completed. Lines and columns start at 1."""

    text: str
    position: int
    expected: tuple[str, ...]
    """What could come here, each in words."""
    completion: str
    """One way to finish the text before `position`."""

    @property
    def found(self) -> str:
        """The character that fails, or "" if the text ends too early."""
        return self.text[self.position : self.position + 1]

    @property
    def line(self) -> int:
        return self.text.count("\n", 0, self.position) + 1

    @property
    def column(self) -> int:
        return self.position - self.text.rfind("\n", 0, self.position)

    def __str__(self) -> str:
        found = f"found {self.found!r}" if self.found else "the text ends"
        *others, last = self.expected
        expected = f"{', '.join(others)} or {last}" if others else last
        before = self.text[self.position - self.column + 1 : self.position]
        before = _visible(before if len(before) <= _EXCERPT else "…" + before[-_EXCERPT:])
        after = _visible(_clipped(self.text[self.position :].partition("\n")[0]))
        lines = [
            f"line {self.line}, column {self.column}: {found}, expected {expected}",
            f"  {before}{after}",
            f"  {' ' * sum(map(_width, before))}^",
        ]
        if self.completion:
            lines.append(f"  one way to finish from there: {_visible(_clipped(self.completion))}")
        return "\n".join(lines)


def explain(grammar: Grammar, text: str) -> Mismatch | None:
    """None if the grammar allows the text. A special token's name in it stands for that token."""
    matcher, vocabulary = grammar.matcher(), grammar.vocabulary
    openers = {name[0] for name in vocabulary.special_tokens}
    position = 0
    while position < len(text):
        for name, token in vocabulary.special_tokens.items() if text[position] in openers else ():
            if text.startswith(name, position) and matcher.accept_token(token):
                if matcher.is_terminated and position + len(name) < len(text):
                    matcher.rollback()  # more follows, so the name can only be text
                    continue
                position += len(name)
                break
        else:
            if not matcher.accept_text(text[position].encode("utf-8", "surrogatepass")):
                break
            position += 1
    if position == len(text) and matcher.is_complete:
        return None
    completion = matcher.completion().decode(errors="replace")
    return Mismatch(text, position, _expected(matcher, vocabulary), completion)


def allowed_markers(matcher: Matcher, vocabulary: Vocabulary) -> list[int]:
    """The special tokens that may come next, but for those that only end a complete text."""
    bitmask = allocate_bitmask(1, vocabulary.size)
    matcher.fill_bitmask(bitmask)
    allowed = np.unpackbits(bitmask[0].astype("<i4").view(np.uint8), bitorder="little")
    endings = vocabulary.stop_token_ids if matcher.is_complete else ()
    return [token for token in vocabulary.special_names if allowed[token] and token not in endings]


def _expected(matcher: Matcher, vocabulary: Vocabulary) -> tuple[str, ...]:
    following = matcher.next_bytes()
    characters = {chr(byte) for byte in following if byte < 0x80}
    wide = _characters(matcher, bytes(byte for byte in following if byte >= 0x80), b"")
    characters.update(wide or ())
    spaces = characters & _WHITESPACE
    if len(spaces) > 1:
        characters -= spaces

    if len(characters) <= _MOST_LISTED and len(characters & set("0123456789")) < 3:
        expected = [repr(_clipped(_forced_after(matcher, x))) for x in sorted(characters)]
    else:
        expected = [f"one of {_character_class(characters)}"]
    if wide is None:
        expected.append("some non-ASCII characters")
    if len(spaces) > 1:
        expected.append("whitespace")
    markers = [vocabulary.special_names[x] for x in allowed_markers(matcher, vocabulary)]
    expected += [f"the token {name}" for name in markers[:_MOST_LISTED]]
    if matcher.is_complete:
        expected.append("the end of the text")
    return tuple(expected) or ("a token that the grammar names by its id",)


def _characters(matcher: Matcher, following: bytes, prefix: bytes) -> list[str] | None:
    """The characters that go on from `prefix` with one of these bytes; None if there are many."""
    found: list[str] = []
    for byte in following:
        spelled = prefix + bytes([byte])
        more: list[str] | None = list(spelled.decode(errors="ignore"))
        if not more:
            fork = matcher.fork()
            fork.accept_text(bytes([byte]))
            more = _characters(fork, fork.next_bytes(), spelled)
        if more is None or len(found) + len(more) > 4 * _MOST_LISTED:
            return None
        found += more
    return found


def _forced_after(matcher: Matcher, character: str) -> str:
    fork = matcher.fork()
    fork.accept_text(character)
    return character + fork.forced_bytes().decode(errors="ignore")


def _character_class(characters: set[str]) -> str:
    parts = []
    for _, group in groupby(enumerate(sorted(characters)), lambda x: ord(x[1]) - x[0]):
        run = ["\\" + char if char in "\\[]^-" else _visible(char) for _, char in group]
        parts.append(f"{run[0]}-{run[-1]}" if len(run) > 2 else "".join(run))
    return f"[{''.join(parts)}]"


def _clipped(text: str) -> str:
    return text if len(text) <= _EXCERPT else text[:_EXCERPT] + "…"


def _visible(text: str) -> str:
    """Escapes what a terminal would act on or not show."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def _width(char: str) -> int:
    if unicodedata.combining(char):
        return 0
    return 2 if unicodedata.east_asian_width(char) in "WF" else 1
