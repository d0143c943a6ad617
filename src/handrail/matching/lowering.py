"""Hands a constraint to its front end."""

from handrail.errors import GrammarError
from handrail.grammar import terms
from handrail.grammar.cfg import normalize
from handrail.grammar.context import Context
from handrail.grammar.frontends.ebnf import lower_ebnf
from handrail.grammar.frontends.lark import lower_lark
from handrail.grammar.frontends.regex import parse_regex
from handrail.grammar.frontends.schema import lower_schema
from handrail.grammar.frontends.source import load_json
from handrail.grammar.frontends.tags import lower_tag
from handrail.grammar.terms import Term
from handrail.matching.constraint import Constraint


def lower(constraint: Constraint, context: Context) -> Term:
    kind, source, options = constraint
    if len(source) > context.limits.grammar_bytes:
        limit = context.limits.grammar_bytes
        raise GrammarError(f"the constraint is longer than grammar_bytes ({limit})")
    if kind == "json_schema":
        term = lower_schema(load_json(source, context), context, **dict(options))
    elif kind == "structural_tag":
        term = lower_tag(load_json(source, context), context, **dict(options))
    elif kind == "ebnf":
        term = lower_ebnf(source, context)
    elif kind == "lark":
        term = lower_lark(source, context)
    elif kind == "regex":
        regex = parse_regex(source, max_nesting=context.limits.grammar_nesting)
        term = _spellable(terms.lexeme(regex), context)
    elif kind == "choice":
        term = _spellable(_choice(load_json(source, context)), context)
    else:
        raise GrammarError(f"{kind!r} is not a kind of constraint")
    if term is terms.NEVER:
        raise GrammarError("no text satisfies this constraint")
    return term


def _choice(options: object) -> Term:
    if not isinstance(options, list) or not options:
        raise GrammarError("a choice is a list of at least one string")
    if set(map(type, options)) != {str}:
        index = next(i for i, option in enumerate(options) if not isinstance(option, str))
        raise GrammarError("a choice holds only strings", f"/{index}")
    return terms.choice(options)


def _spellable(term: Term, context: Context) -> Term:
    if context.vocabulary.unspellable:
        return normalize(term, context)
    return term
