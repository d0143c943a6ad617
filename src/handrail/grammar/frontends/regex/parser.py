# cython: language_level=3
"""One parser for two dialects: that of Python and Rust, and ECMA-262's."""

import re
import unicodedata
from functools import cache

import cython

from handrail.errors import GrammarError
from handrail.grammar.frontends.regex import assertions, charsets
from handrail.grammar.frontends.regex.assertions import END, START, Ahead, Choice, Loop, Node, Part
from handrail.grammar.frontends.regex.charsets import Ranges, negated, without
from handrail.grammar.frontends.regex.ordered import Alternatives, Repetition

if not cython.compiled:
    from handrail.grammar.meter import spend
    from handrail.grammar.regular.combinations import union
    from handrail.grammar.regular.expressions import (
        ANY_CHAR,
        EPSILON,
        Regex,
        chars,
        repeat,
        sequence,
        text,
    )

MAX_COUNT = 1_000_000_000

_NEWLINE = [(10, 10)]
_DOT = chars(negated(_NEWLINE))
_ECMA_DOT = chars(negated(charsets.ECMA_LINE_ENDS))
_CONTROLS = {"n": 10, "r": 13, "t": 9, "f": 12, "v": 11, "a": 7, "e": 27}

_SPACED_COUNT = re.compile(r"\{ *+(?:[0-9]++ *+(?:, *+[0-9]*+ *+)?|, *+[0-9]++ *+)\}")
_QUOTED = re.compile(r"Q(.*?)(?:\\E|\Z)", re.DOTALL)
_COUNT = re.compile(r"\{(?=,?[0-9])([0-9]*)(?:(,)([0-9]*))?\}|\{()(,)()\}")
_NAME = re.compile(r"P?<[\w$][\w$.\[\]-]*>")
_FLAGS = re.compile(r"([a-zA-Z]*)(?:-([a-zA-Z]+))?([:)])")
_POSIX = re.compile(r"\[:(\^?)([a-z]+):\]")
_BRACED = re.compile(r"\{([^{}]{1,100})\}")
_OCTAL = re.compile(r"[0-3][0-7]{2}|0[0-7]?")
_OCTAL_IN_CLASS = re.compile(r"[0-3][0-7]{2}|[0-7]{1,2}")
_HEX = {
    letter: re.compile(rf"([0-9a-fA-F]{{{digits}}})|\{{([0-9a-fA-F]{{1,8}})\}}")
    for letter, digits in (("x", 2), ("u", 4), ("U", 8))
}
_LOW_SURROGATE = re.compile(r"\\u([dD][c-fC-F][0-9a-fA-F]{2})")
_IGNORED = re.compile(r"(?:[ \t\n\r\f\v]+|#[^\n]*)*+")
_UNSUPPORTED_GROUPS = [
    (re.compile("P="), "backreferences"),
    (re.compile(">"), "atomic groups"),
    (re.compile(r"\("), "conditional groups"),
    (re.compile(r"R|[+-]?[0-9]|&|P>"), "recursive patterns"),
]


class RegexError(GrammarError):
    """A pattern was refused. `position` is an index into it."""

    def __init__(self, reason: str, position: int) -> None:
        super().__init__(reason, f"position {position}")
        self.args = (reason, position)
        self.position = position


def parse(pattern: str, flags: str, ecma: bool, max_nesting: int, ordered: bool = False) -> Part:
    """If `ordered`, choices and repetitions are kept as they are written, for `first_match`."""
    spend(20 + 4 * len(pattern))
    parser: _Parser = _Parser(pattern, ecma, max_nesting)
    parser.ordered = ordered
    parser.set_flags(flags, "", 0)
    part = parser.alternatives()
    if parser.at < parser.end:
        raise RegexError("this ) closes no group", parser.at)
    return part


@cython.final
@cython.cclass
class _Parser:
    pattern: str
    at: cython.Py_ssize_t
    end: cython.Py_ssize_t
    ecma: cython.bint
    ordered: cython.bint
    flags: str
    nesting_left: cython.int

    def __init__(self, pattern: str, ecma: bool, max_nesting: int) -> None:
        self.pattern, self.at, self.end = pattern, 0, len(pattern)
        self.ecma, self.flags, self.nesting_left = ecma, "", max_nesting

    @cython.cfunc
    def sees(self, prefix: str) -> cython.bint:
        return self.pattern.startswith(prefix, self.at)

    @cython.cfunc
    def takes(self, prefix: str) -> cython.bint:
        if not self.sees(prefix):
            return False
        self.at += len(prefix)
        return True

    @cython.cfunc
    def takes_match(self, syntax: re.Pattern[str]) -> re.Match[str] | None:
        match = syntax.match(self.pattern, self.at)
        if match:
            self.at = match.end()
        return match

    @cython.cfunc
    def skip_ignored(self) -> None:
        if self.flags and "x" in self.flags:
            self.takes_match(_IGNORED)

    @cython.cfunc
    def descend(self, start: cython.Py_ssize_t) -> None:
        self.nesting_left -= 1
        if self.nesting_left < 0:
            raise RegexError("the pattern is nested too deeply", start)

    @cython.cfunc
    def set_flags(self, on: str, off: str, start: cython.Py_ssize_t) -> None:
        """`u` is the absence of `a`. `U` swaps greed, which changes no language."""
        if not on and not off:
            return
        for flag in on + off:
            if flag not in "imsxauU":
                raise RegexError(f"the flag {flag!r} is not supported", start)
        added = on + "a" * ("u" in off)
        removed = off + "a" * ("u" in on)
        self.flags = "".join([x for x in "imsxa" if x in self.flags + added and x not in removed])

    @cython.cfunc
    def alternatives(self) -> Part:
        start: cython.Py_ssize_t = self.at
        options = [self.branch()]
        while self.takes("|"):
            options.append(self.branch())
        if len(options) == 1:
            return options[0]
        if self.ordered:
            return Alternatives(options)
        plain = [option for option in options if isinstance(option, Regex)]
        return union(plain) if len(plain) == len(options) else _shallow(Choice(options), start)

    @cython.cfunc
    def branch(self) -> Part:
        """Reads one alternative. Runs of letters and of parts without assertions are joined."""
        start: cython.Py_ssize_t = self.at
        parts: list = []
        plain: list = []
        letters: list = []
        self.skip_ignored()
        while self.at < self.end and self.pattern[self.at] not in "|)":
            is_one_character: cython.bint = self.pattern[self.at] != "("
            atom = self.atom()
            self.skip_ignored()
            if atom is None:
                continue
            counted: cython.bint = self.at < self.end and self.pattern[self.at] in "*+?{"
            if isinstance(atom, int):
                if not counted and not self.flags and not 0xD800 <= atom <= 0xDFFF:
                    letters.append(chr(atom))
                    continue
                atom = chars(self.folded([(atom, atom)]))
            if counted:
                atom = self.quantified(atom, is_one_character)
            if letters:
                plain.append(text("".join(letters)))
                letters = []
            if isinstance(atom, Regex):
                plain.append(atom)
            else:
                parts += [sequence(plain), atom] if plain else [atom]
                plain = []
        if letters:
            plain.append(text("".join(letters)))
        if plain or not parts:
            parts.append(sequence(plain))
        if len(parts) == 1:
            return parts[0]
        joined = assertions.Sequence(parts)
        return joined if self.ordered else _shallow(joined, start)

    @cython.cfunc
    def count(self) -> tuple[int, int] | None:
        """Reads a quantifier, if one comes next. A brace that begins none is an ordinary one."""
        start: cython.Py_ssize_t = self.at
        if self.takes("*"):
            return 0, -1
        if self.takes("+"):
            return 1, -1
        if self.takes("?"):
            return 0, 1
        match = self.takes_match(_COUNT) if self.sees("{") else None
        if match is None:
            if self.ecma and _SPACED_COUNT.match(self.pattern, start):
                raise RegexError(r"remove the spaces from this count, or write \{", start)
            return None
        least, comma, most = match.groups()[-3:] if match[1] is None else match.groups()[:3]
        if (
            len(least) > 10
            or len(most or "") > 10
            or max(int(least or 0), int(most or 0)) > MAX_COUNT
        ):
            raise RegexError(f"a count may be at most {MAX_COUNT}", start)
        low = int(least or 0)
        high = int(most or -1) if comma else low
        if 0 <= high < low:
            raise RegexError(f"the count {match[0]} has its minimum above its maximum", start)
        return low, high

    @cython.cfunc
    def quantified(self, atom: Part, is_one_character: cython.bint) -> Part:
        for _ in range(2):  # Rust lets a second quantifier follow the first
            start: cython.Py_ssize_t = self.at
            bounds = self.count()
            if bounds is None:
                break
            low, high = bounds
            if self.takes("+"):
                if not (is_one_character and isinstance(atom, Regex)):
                    raise RegexError("a possessive quantifier on a group is not supported", start)
                atom = _possessive(atom, low, high)
            elif self.ordered:
                atom = Repetition(atom, low, high, self.takes("?"))
            else:
                self.takes("?")  # laziness changes which match is found, not whether there is one
                atom = _repeated(atom, low, high, start)
            is_one_character = False
            self.skip_ignored()
        return atom

    @cython.cfunc
    def atom(self) -> Part | int | None:
        """A part, or one code point, or None for a comment or a change of flags."""
        start: cython.Py_ssize_t = self.at
        char: cython.Py_UCS4 = self.pattern[start]
        if char in "*+?{" and self.count() is not None:
            raise RegexError("this quantifier has nothing to repeat", start)
        if char == "[":
            return chars(self.bracketed())
        self.at += 1
        if char == "(":
            return self.group(start)
        if char == ".":
            return ANY_CHAR if "s" in self.flags else _ECMA_DOT if self.ecma else _DOT
        if char in "^$":
            if "m" not in self.flags:
                return START if char == "^" else END
            line_ends = chars(charsets.ECMA_LINE_ENDS if self.ecma else _NEWLINE)
            return (assertions.line_start if char == "^" else assertions.line_end)(line_ends)
        if char != "\\":
            return ord(char)
        if self.takes("A"):
            return START
        if self.takes("z") or self.takes("Z"):
            return END
        if quoted := self.takes_match(_QUOTED):
            return self.quoted(quoted[1])
        if self.sees("b{s") or self.sees("b{e"):
            raise RegexError(r"\b{start} and \b{end} are not supported; use \b", start)
        if self.at < self.end and self.pattern[self.at] in "bBdDsSwW":
            self.at += 1
            return _shorthand(self.pattern[start + 1], "a" not in self.flags, self.ecma)
        escaped = self.escape(False)
        return escaped if isinstance(escaped, int) else chars(escaped)

    @cython.cfunc
    def quoted(self, characters: str) -> Part | None:
        r"""The text between \Q and \E. A quantifier after it counts only its last character."""
        if not characters:
            return None
        parts = [chars(self.folded([(ord(char), ord(char))])) for char in characters]
        self.skip_ignored()
        last = self.quantified(parts.pop(), True)
        if isinstance(last, Regex):
            return sequence([*parts, last])
        return assertions.Sequence([sequence(parts), last])

    @cython.cfunc
    def group(self, start: cython.Py_ssize_t) -> Part | None:
        outer_flags = self.flags
        look = ""
        if self.takes("?") and not self.takes(":"):
            for opener in ("=", "!", "<=", "<!"):
                if not look and self.takes(opener):
                    look = opener
            if not look and not self.takes_match(_NAME) and not self.extension(start):
                return None
        self.descend(start)
        ordered: cython.bint = self.ordered
        self.ordered = ordered and not look
        body = self.alternatives()
        self.ordered = ordered
        if not self.takes(")"):
            raise RegexError("this ( is never closed", start)
        self.nesting_left += 1
        self.flags = outer_flags
        if not look:
            return body
        if len(look) == 1:
            return _shallow(Ahead(body, look == "!"), start)
        if isinstance(body, Node) and body.overrun:
            raise RegexError("a lookbehind that looks past its own end is not supported", start)
        return assertions.behind(body, look == "<!")

    @cython.cfunc
    def extension(self, start: cython.Py_ssize_t) -> cython.bint:
        """Reads a comment or flags after `(?`. Returns whether a group's body follows."""
        if self.takes("#"):
            self.at = self.pattern.find(")", self.at) + 1
            if not self.at:
                raise RegexError("this comment is never closed", start)
            return False
        for syntax, name in _UNSUPPORTED_GROUPS:
            if self.takes_match(syntax):
                raise RegexError(f"{name} are not supported", start)
        match = self.takes_match(_FLAGS)
        if match is None or match[0] == ")":
            raise RegexError("unknown kind of group", start)
        self.set_flags(match[1], match[2] or "", start)
        return match[3] == ":"

    @cython.cfunc
    def folded(self, ranges: Ranges) -> Ranges:
        return charsets.case_folded(ranges, "a" not in self.flags) if "i" in self.flags else ranges

    @cython.cfunc
    def escape(self, in_class: cython.bint) -> Ranges | int:
        """Reads what follows a backslash: a set of code points, or one."""
        start: cython.Py_ssize_t = self.at - 1
        if self.at == self.end:
            raise RegexError("the pattern ends with a backslash", start)
        letter: str = self.pattern[self.at]
        if letter in "0123456789":
            match = self.takes_match(_OCTAL_IN_CLASS if in_class else _OCTAL)
            if match:
                return int(match[0], 8)
        self.at += 1
        if not letter.isalnum() or not letter.isascii():
            return ord(letter)
        if letter in "dswDSW":
            ranges = charsets.shorthand(letter, "a" not in self.flags, self.ecma)
            spend(3 * len(ranges))
            return ranges
        if letter in _CONTROLS:
            return _CONTROLS[letter]
        if letter in "hH":
            return charsets.BLANKS if letter == "h" else negated(charsets.BLANKS)
        if letter == "b":
            return 8
        if letter in "pP":
            return self.property(letter == "P", start)
        if letter in "xuU":
            match = self.takes_match(_HEX[letter])
            if match:
                return self.code_point(int(match[1] or match[2], 16), start)
        elif (
            letter == "c"
            and self.pattern[self.at : self.at + 1].encode("ascii", "ignore").isalpha()
        ):
            self.at += 1
            return ord(self.pattern[self.at - 1]) % 32
        elif letter == "N":
            return self.named_character(start)
        elif not in_class and (letter.isdigit() or (letter in "kg" and self.sees("<"))):
            raise RegexError("backreferences are not supported", start)
        raise RegexError(f"\\{letter} is not a valid escape here", start)

    @cython.cfunc
    def code_point(self, code: int, start: cython.Py_ssize_t) -> int:
        if code > charsets.MAX_CODE_POINT:
            raise RegexError("this code point is past U+10FFFF", start)
        low = self.takes_match(_LOW_SURROGATE) if 0xD800 <= code < 0xDC00 else None
        return 0x10000 + ((code - 0xD800) << 10) + int(low[1], 16) - 0xDC00 if low else code

    @cython.cfunc
    def named_character(self, start: cython.Py_ssize_t) -> int:
        match = self.takes_match(_BRACED)
        try:
            return ord(unicodedata.lookup(match[1] if match else ""))
        except (KeyError, TypeError, UnicodeError):
            raise RegexError(r"\N needs the name of one character, in braces", start) from None

    @cython.cfunc
    def property(self, negate: cython.bint, start: cython.Py_ssize_t) -> Ranges:
        match = self.takes_match(_BRACED)
        name = match[1] if match else self.pattern[self.at : self.at + 1]
        self.at += not match
        if name.startswith("^") or "!=" in name:
            negate, name = not negate, name.removeprefix("^").replace("!=", "=")
        ranges = charsets.unicode_property(name)
        if ranges is None:
            raise RegexError(f"unknown Unicode property {name!r}", start)
        spend(50 + 3 * len(ranges))
        return negated(self.folded(ranges)) if negate else self.folded(ranges)

    @cython.cfunc
    def bracketed(self) -> Ranges:
        """Reads a class. An inner [ nests, as in Rust, unless that would leave it unclosed."""
        start: cython.Py_ssize_t = self.at
        nesting_left: cython.int = self.nesting_left
        try:
            return self.character_class(not self.ecma)
        except RegexError:
            spend(5 * (self.at - start))
            self.at, self.nesting_left = start, nesting_left
        return self.character_class(False)

    @cython.cfunc
    def character_class(self, nests: cython.bint) -> Ranges:
        start: cython.Py_ssize_t = self.at
        self.at += 1
        negate: cython.bint = self.takes("^")
        ranges = self.class_members(nests, not self.ecma, start)
        while not self.takes("]"):
            operator = self.pattern[self.at]
            self.at += 2
            other = self.class_members(nests, False, start)
            spend(10 * (len(ranges) + len(other)))
            if operator == "&":
                ranges = without(ranges, negated(other))
            else:
                ranges = without(ranges, other) + (
                    without(other, ranges) if operator == "~" else []
                )
        return negated(ranges) if negate else ranges

    @cython.cfunc
    def class_members(
        self, nests: cython.bint, may_open_with_bracket: cython.bint, start: cython.Py_ssize_t
    ) -> Ranges:
        """Reads up to the closing bracket or a set operator."""
        first: cython.Py_ssize_t = self.at
        singles: list = []
        sets: list = []
        while not (self.at_operator() and self.at > first):
            if self.sees("]") and not (may_open_with_bracket and self.at == first):
                break
            member_start: cython.Py_ssize_t = self.at
            low = high = self.class_member(nests, start)
            if not isinstance(low, int):
                sets += low
                continue
            if self.sees("-") and not self.sees("-]") and not self.at_operator():
                self.at += 1
                high = self.class_member(False, start)
                if not isinstance(high, int):  # no range after all, as in [a-\d]
                    sets += [(ord("-"), ord("-")), *high]
                    high = low
                elif high < low:
                    raise RegexError("this range ends before it begins", member_start)
            singles.append((low, high))
        return self.folded(singles) + sets

    @cython.cfunc
    def at_operator(self) -> cython.bint:
        if self.ecma or self.at + 2 >= self.end or self.pattern[self.at + 2] == "]":
            return False
        return self.sees("&&") or self.sees("--") or self.sees("~~")

    @cython.cfunc
    def class_member(self, nests: cython.bint, start: cython.Py_ssize_t) -> Ranges | int:
        if self.at == self.end:
            raise RegexError("this [ is never closed", start)
        char: cython.Py_UCS4 = self.pattern[self.at]
        if char == "[":
            match = _POSIX.match(self.pattern, self.at)
            if match and match[2] in charsets.POSIX:
                if self.ecma:  # validators disagree on what it means, so no reading is safe
                    raise RegexError("ECMA-262 has no POSIX classes: list the characters", self.at)
                self.at = match.end()
                ranges = self.folded(charsets.POSIX[match[2]])
                return negated(ranges) if match[1] else ranges
            if nests:
                self.descend(self.at)
                ranges = self.character_class(True)
                self.nesting_left += 1
                return ranges
        self.at += 1
        return self.escape(True) if char == "\\" else ord(char)


@cache
def _shorthand(letter: str, unicode: bool, ecma: bool) -> Part:
    if letter in "bB":
        return assertions.word_boundary(
            chars(charsets.shorthand("w", unicode, ecma)), letter == "B"
        )
    return chars(charsets.shorthand(letter, unicode, ecma))


def _shallow(node: Node, start: int) -> Node:
    if node.depth > assertions.MAX_DEPTH:
        raise RegexError("too many anchors or lookarounds follow or hold one another", start)
    return node


def _repeated(part: Part, low: int, high: int, start: int) -> Part:
    if isinstance(part, Regex):
        return repeat(part, low, high)
    if high == 0:
        return EPSILON
    if high == 1:
        return part if low else _shallow(Choice([part, EPSILON]), start)
    return _shallow(Loop(part, low, high), start)


def _possessive(one: Regex, low: int, high: int) -> Part:
    """As many of one character as there are, up to `high`."""
    stopped = assertions.Sequence([repeat(one, low, high), Ahead(one, True, 1)])
    return stopped if high < 0 else Choice([stopped, repeat(one, high, high)])
