"""The directives that take JSON: `%json`, `%regex` and the grammar's options."""

import re
from typing import Any

from handrail.errors import GrammarError
from handrail.grammar import terms
from handrail.grammar.cfg.nodes import NEVER, Leaf, Node
from handrail.grammar.cfg.patterns import pattern
from handrail.grammar.frontends.ebnf.cursor import Cursor
from handrail.grammar.frontends.ebnf.operands import substrings
from handrail.grammar.frontends.schema import lower_schema
from handrail.grammar.frontends.source import load_json

_WORDS = re.compile(r"\w+|\s+|[^\w\s]+")
_OPTIONS = ("allow_initial_skip", "ignore_once", "no_forcing", "allow_invalid_utf8")


def _object(cursor: Cursor) -> dict[str, Any]:
    """The JSON object after the directive at the cursor. JSON's tokens are among Lark's."""
    index = cursor.index
    cursor.take()
    while cursor.peek().startswith("\n"):
        cursor.take()
    start, depth = cursor.index, 1
    cursor.expect("{")
    while depth:
        token = cursor.take()
        if not token:
            cursor.fail("this brace is not closed", start)
        depth += (token == "{") - (token == "}")
    tokens = ["" if token[0] == "\n" else token for token in cursor.tokens[start : cursor.index]]
    try:
        return load_json("\n".join(tokens), cursor.context)
    except GrammarError as error:
        line = re.match(r"line (\d+)", error.where)  # each token was given a line of its own
        cursor.fail(error.reason, start + int(line[1]) - 1 if line else index)


def json_value(cursor: Cursor) -> Node:
    index = cursor.index
    schema = _object(cursor)
    try:
        term = lower_schema(schema, cursor.context)
    except GrammarError as error:
        raise cursor.located(error, index) from None
    return NEVER if term is terms.NEVER else Leaf(term)


def structured_regex(cursor: Cursor) -> Node:
    index = cursor.index
    match list(_object(cursor).items()):
        case [("substring_chars", str(text))]:
            chunks = list(text)
        case [("substring_words", str(text))]:
            chunks = _WORDS.findall(text)
        case [("substring_chunks", list(chunks))] if all(isinstance(c, str) for c in chunks):
            pass
        case _:
            cursor.fail(
                "%regex takes one of substring_chunks (a list of strings), "
                "substring_words and substring_chars (a string)",
                index,
            )
    return pattern(substrings(chunks))


def grammar_options(cursor: Cursor) -> set[str]:
    """The options that `%llguidance` or `%grammar_options` turns on."""
    index = cursor.index
    options = _object(cursor)
    for name, value in options.items():
        if name not in _OPTIONS or (name == "allow_invalid_utf8" and value is True):
            cursor.refuse(f"the grammar option {name[:40]!r}", index)
        if not isinstance(value, bool):
            cursor.fail(f"{name} takes true or false", index)
    return {name for name, value in options.items() if value}
