# cython: language_level=3, infer_types=True
"""The parts of terminals: strings, ranges, patterns, `&`, `~` and imports.

Lark joins the parts of a terminal into one pattern and takes its first match, so a part's laziness
or lookbehind reaches into its neighbours. Each `Pattern` therefore keeps its source as its payload.
"""

import re
from collections.abc import Callable
from functools import lru_cache, partial

import cython

from handrail.grammar.frontends.ebnf.operands import regex_at
from handrail.grammar.frontends.lark.common import LIBRARIES
from handrail.grammar.frontends.regex import RegexError, parse_regex
from handrail.grammar.frontends.regex.first_match import first_matches
from handrail.grammar.regular import expressions
from handrail.grammar.regular.expressions import Regex
from handrail.grammar.regular.notation import counts_of, pattern_of

if not cython.compiled:
    from handrail.grammar.cfg.nodes import (
        EMPTY,
        NEVER,
        Characters,
        Choice,
        Derived,
        Loop,
        Named,
        Node,
        Pattern,
        Text,
        characters,
        regex_of,
    )
    from handrail.grammar.cfg.patterns import pattern
    from handrail.grammar.frontends.ebnf.cursor import Cursor, Rules
    from handrail.grammar.meter import spend

CACHED_SOURCE_LENGTH = 2000

_UNKNOWN_ESCAPE = re.compile(r'(\\[\\"/Uuxnftrb])|\\')
# Single characters, of which only the last repeats: every match of such a pattern is a first match.
_RUN = re.compile(r"(?:\[(?:[^\\\[\]]|\\.)++\]|\\[dswDSWnrt\W]|[^\\^$|?*+()\[\]{}])++[*+]?")
_SPECIAL = re.compile(r"[\\.^$|?*+()\[\]{}]")


def string(cursor: Cursor) -> Node:
    """`"text"`, `"text"i` or `"a".."z"`."""
    index = cursor.index
    ignores_case = cursor.peek().endswith("i")
    text = _text(cursor)
    if cursor.accept(".."):
        ignores_case |= cursor.peek().endswith("i")
        last = _text(cursor)
        if ignores_case or len(text) != 1 or len(last) != 1 or last < text:
            cursor.fail('a range runs upwards between two characters, as in "a".."z"', index)
        return characters([(ord(text), ord(last))])
    if ignores_case:
        spend(5 * len(text))
        node = _written(expressions.sequence(map(_in_any_case, text)), f"(?i:{_escaped(text)})")
        if isinstance(node, Pattern):
            node.text = text  # it is still a keyword
        return node
    return Text(text) if text else EMPTY


@cython.cfunc
def _text(cursor: Cursor) -> str:
    """As in Lark, a backslash that begins no escape stands for itself."""
    token = cursor.peek()
    if "\\" in token:
        cursor.tokens[cursor.index] = _UNKNOWN_ESCAPE.sub(lambda match: match[1] or "\\\\", token)
    return cursor.string()


@cython.cfunc
def _escaped(text: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", text)


@lru_cache(maxsize=1024)
def _in_any_case(char: str) -> Regex:
    return parse_regex(f"\\U{ord(char):08x}", "i")


def regex(cursor: Cursor, is_part: bool) -> Node:
    """`/pattern/flags`. One that `is_part` of a larger lexeme is left with all its matches."""
    index = cursor.index
    source, slash, flags = cursor.take()[1:].rpartition("/")
    backslashes = len(source) - len(source.rstrip("\\"))
    if not slash or backslashes % 2 or flags.strip("imslux"):
        cursor.fail("this pattern is not closed", index)
    if "l" in flags:
        cursor.refuse("the flag 'l'", index)
    language = regex_at(cursor, index, source, flags)
    if flags:  # a newline ends a last comment
        source = f"(?{flags}:{source}\n)" if "x" in flags else f"(?{flags}:{source})"
    if is_part:
        return _written(language, source)
    return _matched_first(cursor, index, source, language)


@cython.cfunc
def _written(language: Regex, source: str) -> Node:
    node: Node = pattern(language)
    if not isinstance(node, Pattern) and node is not NEVER and ("(?" in source or "\\b" in source):
        node = Pattern(language)  # to keep an assertion about its neighbours
    if isinstance(node, Pattern):
        node.payload = source
    return node


@cython.cfunc
def _matched_first(cursor: Cursor, index: int, source: str, language: Regex | None) -> Node:
    """The first matches of a pattern. `language` has all its matches, if they are known."""
    find = _cached_language if len(source) <= CACHED_SOURCE_LENGTH else _language
    try:
        return _written(find(source, language, cursor.context.limits.grammar_nesting + 2), source)
    except RegexError as error:
        cursor.fail(error.reason, index)


def _language(source: str, language: Regex | None, max_nesting: int) -> Regex:
    """Lark has no terminals that can be empty. In llguidance's, every match counts."""
    language = language or parse_regex(source, "", max_nesting)
    is_fixed = language.plain and language.min_length == language.max_length
    if language.nullable or is_fixed or _RUN.fullmatch(source):
        return language
    return first_matches(source, language, max_nesting)


_cached_language = lru_cache(maxsize=512)(_language)


def _source(node: Node) -> str | None:
    """A terminal's pattern as Lark would write it, unless it has a part that Lark does not."""
    if isinstance(node, Text):
        return _escaped(node.text)
    if isinstance(node, Characters):
        return pattern_of(regex_of(node))
    if isinstance(node, Pattern):
        return node.payload
    sources = [source for source in map(_source, node.items) if source is not None]
    if len(sources) < len(node.items) or node is NEVER:
        return None
    spend(sum(map(len, sources)))
    if isinstance(node, Named):
        return sources[0]
    if isinstance(node, Loop):
        return f"(?:{sources[0]}){counts_of(node.low, node.high)}"
    if isinstance(node, Choice):
        options = sorted(zip(node.items, sources, strict=True), key=_width, reverse=True)
        return "|".join([f"(?:{source})" if "(?" in source else source for _, source in options])
    return "".join([f"(?:{part})" if "|" in part or "(?" in part else part for part in sources])


def _width(option: tuple[Node, str]) -> tuple[int, int, int]:
    """Lark tries the alternatives of a terminal from the widest down."""
    node, source = option
    if isinstance(node, Text):
        return len(node.text), len(node.text), len(source)
    language = regex_of(node)
    if not language.plain:
        language = parse_regex(source)
    return language.max_length, language.min_length, len(source)


def negation(parts: list[Regex]) -> Regex:
    return expressions.complement(parts[0])


def combined(
    cursor: Cursor, index: int, parts: list[Node], combine: Callable[[list[Regex]], Regex]
) -> Node:
    """The language that `combine` makes out of those of `parts`."""
    return Derived(parts, lambda nodes: pattern(combine(_languages(cursor, index, nodes))))


def _languages(cursor: Cursor, index: int, nodes: list[Node]) -> list[Regex]:
    if not all(node.regular for node in nodes):
        cursor.fail("a terminal is only text, and cannot refer to itself or nest so deeply", index)
    return [regex_of(node) for node in nodes]


def sealed(cursor: Cursor, index: int, body: Node) -> Node:
    """A terminal's body as one lexeme. Plain strings stay strings, which need no automaton."""
    if body.settled:
        return _seal(cursor, index, [body])
    return Derived([body], partial(_seal, cursor, index))


def _seal(cursor: Cursor, index: int, nodes: list[Node]) -> Node:
    (node,) = nodes
    words = isinstance(node, Choice) and all(isinstance(item, Text) for item in node.items)
    if words or isinstance(node, (Text, Characters)):
        return node
    source = _source(node) if node.regular else None
    if source is None:
        return pattern(_languages(cursor, index, nodes)[0])
    sealed = _matched_first(
        cursor, index, source, node.regex if isinstance(node, Pattern) else None
    )
    return node if sealed.regex is node.regex and isinstance(node, Pattern) else sealed


def read_import(cursor: Cursor, rules: Rules) -> None:
    """`%import common.A`, `%import common.A -> B` or `%import common (A, B)`."""
    cursor.take()
    if cursor.peek() not in LIBRARIES:
        cursor.refuse("an %import from anywhere but 'common' and 'unicode'", cursor.index)
    library = cursor.take()
    sources = LIBRARIES[library]
    listed = not cursor.accept(".") or cursor.peek() == "("
    if listed:
        cursor.expect("(")
    while True:
        index, name = cursor.index, cursor.take()
        if name not in sources:
            cursor.fail(f"{library} has no {name[:40]!r}; it has {', '.join(sources)}", index)
        alias = cursor.take() if cursor.accept("->") else name
        if not alias.lstrip("_")[:1].isupper():
            cursor.fail("an imported terminal needs a name in upper case", cursor.index - 1)
        rules.define(alias, index, _matched_first(cursor, index, sources[name], None))
        if not (listed and cursor.accept(",")):
            break
    if listed:
        cursor.expect(")")
