# cython: language_level=3, infer_types=True
"""What the EBNF and Lark parsers share: tokens, places, strings, counts and the table of rules."""

import re
from itertools import islice
from typing import NoReturn, TypeAlias

import cython

from handrail.errors import GrammarError
from handrail.grammar import terms
from handrail.grammar.cfg import lower
from handrail.grammar.context import Context
from handrail.grammar.terms import Term

if not cython.compiled:
    from handrail.grammar.cfg.nodes import Named, Node, loop
    from handrail.grammar.meter import spend

Index: TypeAlias = int

MAX_COUNT = 1 << 31
MAX_QUANTIFIERS = cython.declare(cython.int, 4)

_SURROGATE = re.compile("[\ud800-\udfff]")
_HEX = re.compile(r"0x[0-9a-fA-F]{1,16}")
ESCAPE = r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.?)"
_ESCAPES = re.compile(r"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|" + ESCAPE)
_CONTROLS = dict(zip("abefnrtv0", "\a\b\x1b\f\n\r\t\v\0", strict=True))


@cython.final
@cython.cclass
class Cursor:
    """Walks the tokens of a grammar. A place is a token's index until an error needs its line."""

    def __init__(self, text: str, scanner: re.Pattern[str], context: Context) -> None:
        self.source = text.removeprefix("\ufeff").replace("\r\n", "\n")
        self.scanner, self.context = scanner, context
        self.index = self.depth = 0
        self.deepest = min(context.limits.grammar_nesting, 1000)
        spend(len(text) // 4)
        surrogate = None if text.isascii() else _SURROGATE.search(self.source)
        if surrogate:
            raise GrammarError("a lone surrogate is not text", self._line(surrogate.start()))
        self.tokens: list[str] = scanner.findall(self.source)
        spend(2 * len(self.tokens))
        self.tokens += ("", "", "", "")  # the end, with room to look past it

    def peek(self, ahead: cython.Py_ssize_t = 0) -> str:
        return self.tokens[self.index + ahead]

    def take(self) -> str:
        token: str = self.tokens[self.index]
        if token:
            self.index += 1
        return token

    def accept(self, token: str) -> bool:
        if self.peek() != token:
            return False
        self.index += 1
        return True

    def expect(self, token: str) -> None:
        if not self.accept(token):
            self.unexpected(repr(token))

    def place(self, index: int, offset: int = 0) -> str:
        match = next(islice(self.scanner.finditer(self.source), index, None), None)
        return self._line(match.start(1) + offset if match else len(self.source))

    def _line(self, position: int) -> str:
        line = self.source.count("\n", 0, position) + 1
        column = position - self.source.rfind("\n", 0, position)
        return f"line {line}, column {column}"

    def fail(self, reason: str, index: int, offset: int = 0) -> NoReturn:
        raise GrammarError(reason, self.place(index, offset))

    def unexpected(self, wanted: str) -> NoReturn:
        token = self.peek()
        if token.startswith("\n"):
            found = "the end of the line"
        else:
            found = repr(token[:40]) if token else "the end of the grammar"
        self.fail(f"expected {wanted}, but found {found}", self.index)

    def refuse(self, extension: str, index: int) -> NoReturn:
        self.fail(f"{extension} is not supported", index)

    def enter(self) -> None:
        """Go one bracket deeper, at the token just taken."""
        self.depth += 1
        if self.depth > self.deepest:
            limit = self.context.limits.grammar_nesting
            self.fail(f"this is nested deeper than grammar_nesting ({limit})", self.index - 1)

    def leave(self, closer: str) -> None:
        self.expect(closer)
        self.depth -= 1

    def number(self, most: int = MAX_COUNT) -> int:
        token = self.peek()
        if not (
            (len(token) <= 20 and token.isascii() and token.isdigit()) or _HEX.fullmatch(token)
        ):
            self.unexpected("a whole number")
        value = int(token, 16 if "x" in token else 10)
        if value > most:
            self.fail(f"{token} is too large: the most is {most}", self.index)
        self.index += 1
        return value

    def string(self) -> str:
        """The text of the quoted token at the cursor. Lark's trailing `i` is left to the caller."""
        token = self.peek()
        if not token.startswith('"'):
            self.unexpected("a string")
        if token.endswith('"i'):
            token = token[:-1]
        if len(token) < 2 or not token.endswith('"'):
            self.fail("this string is not closed on its line", self.index)
        text = token[1:-1]
        if "\\" in text:
            spend(len(text))
            plain = text.replace("\\n", "\n").replace('\\"', '"')  # nearly always the only escapes
            text = _ESCAPES.sub(self._unescaped, text) if "\\" in plain else plain
        self.index += 1
        return text

    def _unescaped(self, match: re.Match[str]) -> str:
        point = self.escape(match[0], match.start() + 1)
        if 0xD800 <= point <= 0xDFFF:
            self.fail("a lone surrogate is not text", self.index, match.start() + 1)
        return chr(point)

    def escape(self, escape: str, offset: int) -> int:
        """The code point of an escape that lies `offset` into the token at the cursor."""
        if len(escape) == 12:
            return 0x10000 + ((int(escape[2:6], 16) & 0x3FF) << 10 | int(escape[8:], 16) & 0x3FF)
        if len(escape) > 2 and int(escape[2:], 16) <= 0x10FFFF:
            return int(escape[2:], 16)
        if len(escape) == 1:
            self.fail("this is not closed on its line", self.index)
        if len(escape) > 2 or (escape[1].isalnum() and escape[1] not in _CONTROLS):
            self.fail(f"{escape} is not a valid escape", self.index, offset)
        return ord(_CONTROLS.get(escape[1], escape[1]))

    def quantified(self, node: Node) -> Node:
        """`node` under the `?`, `*`, `+` and `{m,n}` that follow it."""
        for _ in range(MAX_QUANTIFIERS):
            token = self.peek()
            if token in ("*", "+", "?"):
                self.index += 1
                node = loop(node, token == "+", 1 if token == "?" else -1)
            elif token == "{":
                start = self.index
                self.index += 1
                low = high = 0 if self.peek() == "," else self.number()
                if self.accept(","):
                    high = -1 if self.accept("-1") or self.peek() == "}" else self.number()
                self.expect("}")
                node = self.counted(node, low, high, start)
            else:
                break
        return node

    def counted(self, node: Node, low: int, high: int, index: int) -> Node:
        if 0 <= high < low:
            self.fail(f"the count {low} to {high} runs backwards", index)
        return loop(node, low, high)

    def located(self, error: GrammarError, index: int) -> GrammarError:
        """`error`, placed at the token at `index` unless it already has a line."""
        if error.where.startswith("line "):
            return error
        reason = f"{error.reason}, in {error.where}" if error.where else error.reason
        return type(error)(reason, self.place(index))


@cython.final
@cython.cclass
class Rules:
    """The rules of one grammar, by name, with where each is first mentioned and defined."""

    def __init__(self, cursor: Cursor) -> None:
        self.cursor = cursor
        self.nodes: dict[str, Node] = {}
        self.mentions: dict[str, int] = {}
        self.definitions: dict[str, int] = {}

    def mention(self, name: str, index: cython.Py_ssize_t) -> Node:
        node = self.nodes.get(name)
        if node is None:
            node = self.nodes[name] = Named(name)
            self.mentions[name] = index
        return node

    def define(self, name: str, index: Index, body: Node) -> None:
        if name in self.definitions:
            self.cursor.fail(f"{name!r} is defined twice", index)
        self.definitions[name] = index
        self.mention(name, index).items.append(body)

    def entry(self, name: str, index: int) -> Node:
        """The rule that the grammar starts with, once every rule is known to be defined."""
        if name not in self.definitions:
            self.cursor.fail(f"the grammar has no rule named {name!r} to start with", index)
        if len(self.definitions) < len(self.nodes):
            missing = next(other for other in self.nodes if other not in self.definitions)
            self.cursor.fail(f"{missing!r} is not defined", self.mentions[missing])
        return self.nodes[name]

    def lowered(self, name: str, root: Node) -> Term:
        index = self.definitions[name]
        try:
            term = lower(root, self.cursor.context)
        except GrammarError as error:
            raise self.cursor.located(error, index) from None
        except RecursionError:
            self.cursor.fail("the grammar is nested too deeply", index)
        if term is terms.NEVER:
            self.cursor.fail(
                f"{name!r} matches no text: none of its alternatives can finish", index
            )
        return term
