"""Rates each value of a finished reply, on forks over its cached tokens."""

import json
import math
from collections.abc import Hashable, Iterator, Sequence
from itertools import accumulate, islice
from typing import Any

import numpy as np

from handrail.matching.compiler import Grammar
from handrail.matching.guide import Guide
from handrail.runtime.assist.choosing import Chooser, Priors
from handrail.runtime.assist.cursor import Phase, Piece
from handrail.runtime.assist.mentions import Mentions
from handrail.runtime.assist.site import Site
from handrail.runtime.assist.source import Source
from handrail.runtime.assist.trail import Trail, trail_for
from handrail.runtime.cache.pages import common_prefix
from handrail.runtime.lexicon import Lexicon
from handrail.runtime.messages import Alternative, Field, Request, TextSpan
from handrail.runtime.probes import Inquiry, Probe, softmax, together
from handrail.runtime.runners.interface import Query

_AT_ONCE = 32  # values whose forks run together
_FEW = 8  # options, that are rated by their likelihood alone
_FAR_BEHIND = 4.0  # in log-probability
_MOST_ALTERNATIVES = 100
# Assist writes null for a guess that the model preferred to it, and is mostly right to.
_NULL_HEAD_START = 5.0


def value_of(literal: str) -> Any:
    """A JSON scalar's value. A number that neither an int nor a float can hold stays text."""
    try:
        value = json.loads(literal)
    except ValueError:
        return literal
    return literal if isinstance(value, float) and math.isinf(value) else value


def pointer_to(path: Sequence[str | int]) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)


def leaves(value: Any, path: tuple[str | int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """The pointer and the value of each scalar, in order."""
    if isinstance(value, dict | list):
        for step, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(member, (*path, step))
    else:
        yield pointer_to(path), value


def ranked(values: Sequence[Any], probabilities: Sequence[float]) -> list[Alternative]:
    """The best first."""
    pairs = map(Alternative, values, probabilities)
    return sorted(pairs, key=lambda each: -each.probability)


def rate_fields(
    request: Request,
    grammar: Grammar,
    reply: Sequence[int],
    lexicon: Lexicon,
    priors: Priors,
    scope: Hashable,
) -> Inquiry[list[Field]]:
    """A value's probability is the model's own, given the prompt and the reply before it."""
    trail = trail_for(Guide(grammar), list(request.prompt))
    chooser = Chooser(Source(request, grammar.vocabulary), lexicon, priors, scope)
    rater = _Rater(request, lexicon, chooser)
    sites = rater.sites(trail, reply) if trail else iter(())
    fields: list[Field] = []
    while some := list(islice(sites, _AT_ONCE)):
        fields += yield from together([rater.field(site) for site in some])
    return fields


class _Rater:
    def __init__(self, request: Request, lexicon: Lexicon, chooser: Chooser) -> None:
        self._mentions = Mentions(request.user_text)
        self._lexicon, self._chooser = lexicon, chooser
        self._is_assisted = request.params.assist

    def sites(self, trail: Trail, tokens: Sequence[int]) -> Iterator[Site]:
        pieces = list(trail.last.ended)
        for token in tokens:
            yield from (Site(trail, p, self._lexicon) for p in pieces if p.phase != Phase.KEY)
            pieces = list(trail.push(token).ended)
            trail.guide.accept(token)
            trail.context.append(token)
        if (last := trail.last.cursor.piece) and trail.guide.matcher.is_complete:
            pieces.append(last._replace(end=len(trail.text)))
        yield from (Site(trail, p, self._lexicon) for p in pieces if p.phase != Phase.KEY)

    def field(self, site: Site) -> Inquiry[Field]:
        literal, pointer = site.literal, _pointer(site.piece)
        value = _value(site, literal)
        span = self._mentions.take(value)
        if site.piece.start - site.piece.is_quoted < site.trail.before(0).end:  # a prefill began it
            return Field(pointer, value, 1.0, span)
        options = site.options
        if options is None or literal not in options:
            return Field(pointer, value, (yield from self._open(site, span)), span)
        probabilities = yield from self._closed(site, options)
        alternatives = ranked([_value(site, each) for each in options], probabilities)
        probability = probabilities[options.index(literal)]
        return Field(pointer, value, probability, span, alternatives[:_MOST_ALTERNATIVES])

    def _open(self, site: Site, span: TextSpan | None) -> Inquiry[float]:
        """The text's own spelling of a date or a number counts for the value too."""
        if _is_null(site, site.literal):
            return (yield from self._null(site))
        ways = [self._likelihood(site, site.literal)]
        if span and (spelt := site.spell(self._mentions.text[slice(*span)])) != site.literal:
            ways.append(self._likelihood(site, spelt))
        null, *logprobs = yield from together([self._null(site), *ways])
        return (1 - null) * min(1.0, sum(map(math.exp, logprobs)))

    def _closed(self, site: Site, options: list[bytes]) -> Inquiry[list[float]]:
        others = [each for each in options if not _is_null(site, each)]
        if len(options) == 1:
            return [1.0]
        ratings: Any
        if len(others) > _FEW:
            ratings = yield from self._chooser.rate(_as_for(site, others[0]), others)
        else:
            ratings = yield from self._likelihoods(site, others)
        null = yield from self._null(site)
        shares = dict(zip(others, softmax(ratings), strict=True))
        return [(1 - null) * shares[each] if each in shares else null for each in options]

    def _likelihoods(self, site: Site, literals: list[bytes]) -> Inquiry[list[float]]:
        """Of a few options. One row rates each by its first token of its own, and those that
        this leaves in the running, with more to come, are then scored whole."""
        spelt = [site.tokens(each) for each in literals]
        shared = min(common_prefix(spelt[0], each) for each in spelt)
        if any(len(each) == shared for each in spelt):
            return (yield from together([self._likelihood(site, each) for each in literals]))
        context, firsts = site.context + spelt[0][:shared], [each[shared] for each in spelt]
        ((readout,),) = yield [Probe(context, [Query(scale="model", scored=firsts)])]
        ratings = list(readout.scores)
        running = [at for at, rating in enumerate(ratings) if rating > max(ratings) - _FAR_BEHIND]
        if len(running) > 1:
            is_own = {at: firsts.count(firsts[at]) == 1 for at in running}
            unsure = [at for at in running if len(spelt[at]) > shared + 1 or not is_own[at]]
            whole = yield from together([self._likelihood(site, literals[at]) for at in unsure])
            for at, logprob in zip(unsure, whole, strict=True):
                ratings[at] = logprob
        return ratings

    def _null(self, site: Site) -> Inquiry[float]:
        if site.piece.phase == Phase.TEXT or not site.fits(b"null"):
            return 0.0
        tokens = site.tokens(b"null")
        query = Query(scale="model", scored=[*{tokens[-1], *self._lexicon.null_tokens}])
        ((readout,),) = yield [Probe(site.context + tokens[:-1], [query])]
        null = min(1.0, sum(map(math.exp, readout.scores)))
        if self._is_assisted and site.literal == b"null":
            return null / (null + (1 - null) * math.exp(-_NULL_HEAD_START))
        return null

    def _likelihood(self, site: Site, literal: bytes) -> Inquiry[float]:
        """The log-probability of a literal and of its ending there, whatever the layout."""
        vocabulary, tokens = self._lexicon.vocabulary, site.tokens(literal)
        is_text = site.piece.phase == Phase.TEXT
        is_quoted = literal.startswith(b'"') and not is_text
        ends = accumulate(len(vocabulary.tokens[token]) for token in tokens)
        first = sum(end <= len(site.lead) + is_quoted for end in ends)
        queries = [Query(scale="model", scored=(token,)) for token in tokens[first:]]
        # A string ends with a quote, and anything else wherever no digit follows.
        next_bytes = b'"' if is_quoted else b"0123456789"
        following = [t for b in next_bytes for t in self._lexicon.beginning_with(bytes([b]))]
        queries.append(Query(scale="model", scored=following))
        ((*readouts, last),) = yield [Probe(site.context + tokens, queries)]
        share = float(np.exp(last.scores).sum())
        ending = math.log(max(share if is_quoted else 1 - share, 1e-9))
        return ending + sum(readout.scores[0] for readout in readouts)


def _pointer(piece: Piece) -> str:
    steps = [json.loads(b'"%s"' % c.key) if c.is_object else c.rank for c in piece.path]
    return pointer_to(steps)


def _value(site: Site, literal: bytes) -> Any:
    text = literal.decode(errors="replace")
    return text if site.piece.phase == Phase.TEXT else value_of(text)


def _is_null(site: Site, literal: bytes) -> bool:
    return literal == b"null" and site.piece.phase != Phase.TEXT


def _as_for(site: Site, literal: bytes) -> Site:
    """The site as it would be if a literal of this kind stood there, and not null."""
    piece = site.piece
    if piece.phase != Phase.LITERAL or not literal.startswith(b'"'):
        return site
    return Site(site.trail, piece._replace(phase=Phase.STRING, start=piece.start + 1), site.lexicon)
