"""Rewrites any context-free grammar into terms that the matcher can run, and run fast."""

from handrail.errors import GrammarError
from handrail.grammar.cfg.analysis import analyse
from handrail.grammar.cfg.emission import emit
from handrail.grammar.cfg.nodes import NEVER, Named, Node
from handrail.grammar.cfg.reading import read
from handrail.grammar.cfg.spelling import CANNOT_SPELL, Speller
from handrail.grammar.context import Context
from handrail.grammar.terms import Lazy, Lexeme, Term, Words

__all__ = ["lower", "normalize", "resolved"]


def normalize(term: Term, context: Context) -> Term:
    """An equal term that has no dead ends and no left recursion, or `NEVER` if it is empty.

    Its rules are ranked, its regular parts are fused into lexemes, and it holds only what the
    vocabulary can spell. Terms that compute what follows them are kept as they are.
    """
    if isinstance(term, Lexeme | Words | Lazy) and not context.vocabulary.unspellable:
        return term
    return lower(read(term), context)


def lower(root: Node, context: Context) -> Term:
    """The term of a syntax graph."""
    (root,) = resolved([root], context)
    if root is NEVER:
        for note in context.notes:
            if note.startswith(CANNOT_SPELL):
                raise GrammarError(note)
    return emit(root)


def resolved(nodes: list[Node], context: Context) -> list[Node]:
    """`nodes`, with every rule that they reach settled."""
    unspellable = context.vocabulary.unspellable
    results = list(nodes)
    tops: dict[int, Node] = {}
    for index, node in enumerate(nodes):
        if unspellable or not node.settled or isinstance(node, Named):
            tops[index] = Named("")
            tops[index].items.append(node)
    analyse(list(tops.values()), Speller(unspellable, context.notes) if unspellable else None)
    for index, top in tops.items():
        results[index] = top.items[0]
    return results
