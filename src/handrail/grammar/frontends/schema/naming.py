"""What printers and normalisers ask of the lazy terms of a schema."""

from handrail.grammar.frontends.schema.nodes import Node
from handrail.grammar.terms import EMPTY, Alt, Lexeme, Repeat, Seq, Term


def name_of(node: Node, part: str) -> str:
    title = node.source.get("title") if isinstance(node.source, dict) else None
    return f"{title[:40]}_{part}" if isinstance(title, str) and title else part


def can_be_blank(mark: Term) -> bool:
    """Whether one of a syntax's marks matches the empty text."""
    if isinstance(mark, Lexeme):
        return mark.regex.nullable
    if isinstance(mark, Seq):
        return can_be_blank(mark.first) and can_be_blank(mark.rest)
    if isinstance(mark, Alt):
        return any(map(can_be_blank, mark.options))
    if isinstance(mark, Repeat):
        return not mark.low or can_be_blank(mark.body)
    return mark is EMPTY
