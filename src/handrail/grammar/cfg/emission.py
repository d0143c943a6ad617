# cython: language_level=3, infer_types=True
"""Turns a settled syntax graph into terms, fusing its regular parts into lexemes.

Partial masks are cached by lexeme state, across grammars. So a lexeme should be long enough that
a token seldom crosses several, yet hold nothing after a wide loop except the delimiter that ends
it: whatever else followed would make that loop's states this grammar's own.
"""

import cython

from handrail.grammar import terms
from handrail.grammar.cfg.analysis import components
from handrail.grammar.cfg.nodes import rule_for
from handrail.grammar.regular import combinations, expressions

if not cython.compiled:
    from handrail.grammar.cfg.nodes import (
        MAX_FUSED_SIZE,
        NEVER,
        OPTIONAL_SIZE,
        Choice,
        Leaf,
        Loop,
        Named,
        Node,
        Sequence,
        Text,
        Wrapped,
        body_of,
        choice,
        is_delimiter,
        regex_of,
        sequence,
    )
    from handrail.grammar.cfg.recursion import leading, solid, wide_options
    from handrail.grammar.meter import spend
    from handrail.grammar.terms import Lexeme, Rule, Term, Words

TRIE_OPTIONS = 12
"""From this many alternatives that begin with a text, they are looked up in a trie."""


def emit(root: Node) -> Term:
    """The term of a settled node, with every rule in it filled in and ranked."""
    rule: Node
    rules: list[Node] = []
    term = _term(root, rules)
    done = 0
    while done < len(rules):
        rule = rules[done]
        done += 1
        cython.cast(Rule, rule.term, typecheck=True).body = _term(body_of(rule), rules)
    for members in components(rules, _unranked_callees):
        for rule in members:
            _rank(rule)
    return term


def _unranked_callees(rule: Node) -> list[Node]:
    found: list[Node] = []
    leading(rule.items[0], found)
    return [node for node in found if isinstance(node, Named) and node.rank < 0]


@cython.cfunc
def _rank(rule: Node) -> None:
    """Give a rule a rank above those of the rules that can begin it: see `terms.Rule`."""
    node: Node
    found: list[Node] = []
    leading(rule.items[0], found)
    rule.rank = 1
    for node in found:
        if node is not rule:
            rule.rank = max(rule.rank, node.rank + 1)
    cython.cast(Rule, rule.term, typecheck=True).rank = rule.rank


@cython.cfunc
def _term(node: Node, rules: list[Node]) -> Term:
    if node.term is not None:
        return node.term
    spend(8)
    if node is NEVER:
        return terms.NEVER
    if isinstance(node, Text):
        term = terms.literal(node.text)
    elif isinstance(node, Named):
        term = _rule(node, rules)
    elif isinstance(node, Sequence):
        term = _sequence(node.items, rules)
    elif isinstance(node, Choice):
        term = _choice(node, rules)
    elif isinstance(node, Loop):
        term = _loop(node, rules)
    elif isinstance(node, Wrapped):
        term = node.payload(_term(node.items[0], rules))
    else:
        assert not isinstance(node, Leaf)
        term = terms.lexeme(regex_of(node))
    node.term = term
    return term


@cython.cfunc
def _rule(node: Node, rules: list[Node]) -> Term:
    if node.regular:
        body = _term(node.items[0], rules)
        if isinstance(body, (Words, Lexeme)):
            return body
    rule: Rule = Rule.__new__(Rule)
    rule.name, rule.body, rule.nullable = node.text or "part", terms.NEVER, node.nullable
    node.rank = -1
    rules.append(node)
    return rule


@cython.cfunc
def _sequence(items: list[Node], rules: list[Node]) -> Term:
    """The term of a sequence, with each run of fusable neighbours made into one lexeme.

    A run ends after a wide loop, and never mixes optional whitespace with other text. A loop over
    prose also takes the one character that closes it, such as a string's last quote.
    """
    item: Node
    last: Node
    parts: list[Term] = []
    items = list(items)
    start: cython.Py_ssize_t = 0
    end: cython.Py_ssize_t
    while start < len(items):
        last = items[start]
        end = start + 1
        if last.fusable and not isinstance(last, Text):
            blank, gap = last.blank, last.is_gap()
            size = last.size
            while end < len(items) and not last.loops:
                item = items[end]
                size += item.size + OPTIONAL_SIZE * item.nullable
                if not item.fusable or size > MAX_FUSED_SIZE:
                    break
                if (gap or item.is_gap()) and not (blank and item.blank):
                    break
                blank, gap = blank and item.blank, gap or item.is_gap()
                last = item
                end += 1
        closes: cython.bint = last.open and last.fusable and end < len(items)
        if end == start + 1 and not closes:
            parts.append(_term(last, rules))
            start = end
            continue
        group = items[start:end]
        if closes:
            item = items[end]
            if is_delimiter(item):
                group.append(item)
                end += 1
            elif isinstance(item, Text):
                group.append(Text(item.text[0]))
                items[end] = Text(item.text[1:])
        if len(group) == 1:
            parts.append(_term(group[0], rules))
        else:
            parts.append(terms.lexeme(expressions.sequence([regex_of(item) for item in group])))
        start = end
    term: Term = terms.EMPTY
    while parts:
        term = terms.seq(parts.pop(), term)
    return term


@cython.cfunc
def _choice(node: Node, rules: list[Node]) -> Term:
    """The term of a choice: its strings become one `Words`, and its loop-free patterns one lexeme.

    Many options that each begin with a string are looked up by that string, not tried in turn.
    """
    item: Node
    texts: list[str] = []
    narrow: list[Node] = []
    prefixed: list[Node] = []
    parts: list[Term] = []
    for item in node.items:
        if isinstance(item, Text):
            texts.append(item.text)
        elif item.fusable and not item.loops:
            narrow.append(item)
        elif isinstance(item, Sequence) and isinstance(item.items[0], Text):
            prefixed.append(item)
        else:
            parts.append(_term(item, rules))
    if narrow and node.fusable and not node.loops:
        return terms.lexeme(regex_of(node))
    if len(prefixed) >= TRIE_OPTIONS:
        parts.append(_trie(prefixed, rules))
    else:
        parts.extend([_term(item, rules) for item in prefixed])
    if len(narrow) == 1:
        parts.append(_term(narrow[0], rules))
    elif narrow:
        parts.append(terms.lexeme(combinations.union([regex_of(item) for item in narrow])))
    if texts:
        parts.append(terms.choice(texts))
    return terms.alt(parts)


def _trie(options: list[Node], rules: list[Node]) -> Term:
    option: Node
    rests: dict[bytes, list[Term]] = {}
    for option in options:
        rest = _term(sequence(option.items[1:]), rules)
        rests.setdefault(option.items[0].text.encode(), []).append(rest)
    table = {word: terms.alt(ways) for word, ways in rests.items()}
    if len(set(table.values())) == 1:
        return terms.seq(terms.words(sorted(table)), next(iter(table.values())))
    return terms.words(sorted(table), table.__getitem__)


@cython.cfunc
def _loop(node: Node, rules: list[Node]) -> Term:
    """A fusable loop is one lexeme. In any other, runs of its wide options still are."""
    body: Node = node.items[0]
    if node.high == 1 and (not node.fusable or node.loops or isinstance(body, Text)):
        return terms.alt([_term(body, rules), terms.EMPTY])
    if node.fusable:
        return terms.lexeme(regex_of(node))
    if body.nullable:
        node.items[0] = body = solid(body)  # ranks are read from the nodes
        node.low = 0
    if node.high < 0 and node.low <= 1:
        runs, others = wide_options(body)
        if runs is not NEVER:
            if isinstance(body, Named) and others is not NEVER:  # they may hold this very loop
                others = rule_for(body.text, others)
            node.items[0] = choice([runs, others])
            return _interleaved(runs, _term(others, rules), node.low)
    return terms.repeated(_term(body, rules), node.low, node.high)


def _interleaved(step: Node, other: Term, low: int) -> Term:
    """`(step | other)*` as `step* (other step*)*`, so that a run of steps is one lexeme."""
    run = terms.lexeme(expressions.repeat(regex_of(step), 0, -1))
    again = terms.seq(other, run)
    if low:
        run = terms.alt([terms.lexeme(expressions.repeat(regex_of(step), 1, -1)), again])
    return terms.seq(run, terms.repeated(again, 0, -1))
