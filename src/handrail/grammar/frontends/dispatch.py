"""Free output that hands over to a term at a trigger."""

from collections.abc import Collection, Iterable, Sequence
from itertools import groupby, takewhile
from typing import TYPE_CHECKING

from handrail.grammar.frontends.markers import markers_of
from handrail.grammar.meter import spend
from handrail.grammar.regular.combinations import union
from handrail.grammar.regular.expressions import ANYTHING, EPSILON, Regex, complement, concat, text
from handrail.grammar.terms import EMPTY, Term, alt, lexeme, repeated, seq, tokens

if TYPE_CHECKING:
    from handrail.vocabulary import Vocabulary

FACTORED_LEVELS = 2


def free_text(excludes: Iterable[str], endings: Iterable[str] = ()) -> Regex:
    """Any text that holds none of `excludes`, and ends with none of `endings`."""
    excludes, endings = sorted(set(excludes)), sorted(endings)
    spend(sum(3 + len(string) for string in excludes + endings))
    banned = [_factored(excludes, ANYTHING, 0), _factored(endings, EPSILON, 0)]
    return complement(concat(ANYTHING, union(banned)))


def _factored(strings: list[str], then: Regex, depth: int) -> Regex:
    """One of some sorted strings. Sharing their prefixes keeps the automaton's states small."""
    if len(strings) < 2 or depth == FACTORED_LEVELS:
        return union([concat(text(string), then) for string in strings])
    pairs = takewhile(lambda pair: pair[0] == pair[1], zip(strings[0], strings[-1], strict=False))
    prefix = strings[0][: len(list(pairs))]
    rests = [string[len(prefix) :] for string in strings]
    groups = [list(group) for _, group in groupby(rests, lambda rest: rest[:1])]
    return concat(text(prefix), union([_factored(group, then, depth + 1) for group in groups]))


def dispatch(
    rules: Sequence[tuple[str, Term]],
    vocabulary: "Vocabulary",
    *,
    loop: bool = True,
    excludes: Collection[str] = (),
    triggers: Sequence[str] | None = None,
    lazy: bool = True,
) -> Term:
    """Free text in which a rule's string, once written, must be followed by the rule's term.

    `triggers` gives each rule a prefix of its string that already commits to it. The trigger
    that ends first counts, and of two that end together the longer. No text up to a trigger's
    end holds one of `excludes`. Without `lazy`, passes over terms can see the rules' terms.
    """
    by_trigger: dict[str, list[tuple[str, Term]]] = {}
    for trigger, rule in zip(triggers or [rule[0] for rule in rules], rules, strict=True):
        by_trigger.setdefault(trigger, []).append(rule)
    patterns = {*by_trigger, *excludes}
    groups: dict[frozenset[str], list[tuple[str, Term]]] = {}
    for trigger, endings in _clashes(by_trigger, excludes).items():
        groups.setdefault(endings, []).extend(by_trigger[trigger])

    markers = markers_of(vocabulary)
    handovers = {
        endings: markers.any_of(group) if lazy else alt([markers.any_of([r]) for r in group])
        for endings, group in groups.items()
    }
    free = lexeme(free_text(patterns))
    if not any(handovers):
        return _alternate(free, alt(list(handovers.values())), loop)
    step = alt([seq(lexeme(free_text(patterns, key)), term) for key, term in handovers.items()])
    return seq(repeated(step, 0, -1), free) if loop else alt([step, free])


def token_dispatch(
    rules: Sequence[tuple[int, Term]], *, loop: bool = True, excludes: Iterable[int] = ()
) -> Term:
    """Any tokens but `excludes`, where a rule's token must be followed by the rule's term."""
    banned = set(excludes)
    handover = alt([seq(tokens([token]), term) for token, term in rules if token not in banned])
    other = tokens(sorted(banned.union(token for token, _ in rules)), negate=True)
    return _alternate(repeated(other, 0, -1), handover, loop)


def _alternate(free: Term, handover: Term, loop: bool) -> Term:
    return seq(free, repeated(seq(handover, free), 0, -1) if loop else alt([handover, EMPTY]))


def _clashes(triggers: Collection[str], excludes: Collection[str]) -> dict[str, frozenset[str]]:
    """For each trigger that can fire, the endings of free text that would pre-empt it.

    With the trigger "aa", free text may not end in "a": the trigger would have fired one
    character sooner. Real markers seldom overlap, so that they all share one free lexeme.
    """
    initials = {trigger[0] for trigger in triggers}
    banned = set(excludes)
    patterns = banned.union(triggers)
    lengths = sorted({len(pattern) for pattern in patterns})
    heads: dict[str, list[str]] = {}  # a pattern's proper suffix -> what comes before it
    for pattern in patterns:
        spend(len(pattern) * (1 + len(pattern) // 256))
        for cut in range(1, len(pattern)):
            if pattern[cut] in initials:
                heads.setdefault(pattern[cut:], []).append(pattern[:cut])
    openers = {pattern[0] for pattern in patterns}
    clashes = {}
    for trigger in triggers:
        size = len(trigger)
        starts = [start for start in range(size) if trigger[start] in openers]
        spend(len(starts) * len(lengths) * (1 + size // 256))
        if not any(
            trigger[start : start + length] in (patterns if start + length < size else banned)
            for start in starts
            for length in lengths
            if start + length <= size
        ):
            prefixes = (trigger[:end] for end in range(1, size + 1)) if heads else ()
            clashes[trigger] = frozenset(h for prefix in prefixes for h in heads.get(prefix, ()))
    return clashes
