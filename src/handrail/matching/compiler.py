"""Compiles constraints for one vocabulary, and keeps what they share."""

import hashlib
import operator
import pickle
from collections import OrderedDict
from collections.abc import Iterable
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary, ref

from handrail.errors import GrammarError, MatcherError, PrefixError, WorkLimitError
from handrail.grammar.context import Context
from handrail.grammar.meter import metered
from handrail.grammar.printing import to_ebnf
from handrail.grammar.regular import lexemes
from handrail.grammar.terms import Term
from handrail.grammar.trial import try_lexemes
from handrail.limits import Limits
from handrail.masks.tokenization import Tokenization
from handrail.matching.composition import Prefixed
from handrail.matching.constraint import Constraint, from_flat, satisfiable
from handrail.matching.matcher import Matcher, new_matcher
from handrail.native.callstack import needs_large_stack
from handrail.parsing.locks import CACHE_LOCK
from handrail.parsing.stacks import Arena, Ledger
from handrail.vocabulary import Vocabulary
from handrail.vocabulary.trie import Trie

# What a compiled grammar takes before any matcher has run, estimated from its source.
GRAMMAR_BYTES, BYTES_PER_SOURCE_CHARACTER = 4000, 24
REMEMBERED = 10_000  # constraints that were asked for once
EXCERPT = 30  # characters that an error quotes
COSTLY = 200_000  # steps of work

_tries: WeakKeyDictionary[Vocabulary, Trie] = WeakKeyDictionary()
_by_fingerprint: "WeakValueDictionary[bytes, _Shared]" = WeakValueDictionary()


class _Shared:
    """What a compiler's grammars need of it. They hold this, so that they form no cycle with it."""

    def __init__(self, vocabulary: Vocabulary, limits: Limits) -> None:
        trie = _tries.get(vocabulary)
        if trie is None:
            trie = _tries[vocabulary] = Trie(vocabulary.tokens)
        self.vocabulary, self.limits = vocabulary, limits
        _ = vocabulary.unspellable  # worked out now, so that the first request does not wait for it
        self.tokenization = Tokenization(vocabulary, trie, limits.mask_cache_bytes)

    @cached_property
    def pickled(self) -> bytes:
        data = pickle.dumps((self.vocabulary, self.limits))
        _by_fingerprint[hashlib.sha256(data).digest()] = self
        return data


class Grammar:
    """A compiled constraint. It is safe to share between threads, and it pickles."""

    def __init__(self, constraint: Constraint, shared: _Shared) -> None:
        limits = shared.limits
        self._size = constraint.size
        if self._size > limits.grammar_bytes:
            limit = limits.grammar_bytes
            raise GrammarError(f"the constraint is longer than grammar_bytes ({limit})")
        body = constraint.body if type(constraint) is Prefixed else constraint
        context = Context(shared.vocabulary, limits)
        lexemes.trim(limits.term_cache_bytes)
        meter = metered(limits.compile_work)
        try:
            with meter:
                self.term: Term = satisfiable(body.lower(context))
                try_lexemes(self.term, context)
        except WorkLimitError as error:
            if meter.spent > limits.compile_work:
                lexemes.discard()
            if "mask_work" in error.reason:  # it names its own limit
                raise
            reason = f"{error.reason} (compile_work)"
            raise WorkLimitError(reason, error.where, error.param) from None
        except RecursionError:
            raise GrammarError("the constraint is nested too deeply") from None
        self.constraint, self.vocabulary = constraint, shared.vocabulary
        self.notes: list[str] = context.notes
        self._shared, self._work = shared, meter.spent
        self._arena = Arena()
        self.written = b""
        """The text that each matcher starts after."""
        if type(constraint) is Prefixed:
            self._start_after(constraint.written)

    def _start_after(self, text: str) -> None:
        matcher = self.matcher()
        try:
            if not matcher.accept_text(text):
                at = next(at for at, char in enumerate(text) if not matcher.accept_text(char))
                before = text[max(at - EXCERPT, 0) : at]
                way = matcher.completion().decode(errors="replace")[:EXCERPT]
                wanted = f"something like {way!r}" if way else "the end, or other text"
                raise PrefixError(f"after {before!r}, found {text[at]!r} and expected {wanted}", at)
        except MatcherError as error:
            raise WorkLimitError(str(error)) from None
        self.written = text.encode()
        self.matcher()  # which reads the text on one budget, and so may run out of it

    def matcher(
        self, stop_token_ids: Iterable[int] | int | None = None, token_budget: int | None = None
    ) -> Matcher:
        """A matcher for one sequence.

        `stop_token_ids` replace the vocabulary's. With `token_budget`, masks narrow as needed to
        finish within that many tokens, the stop token included.
        """
        shared = self._shared
        if stop_token_ids is None:
            stops = shared.vocabulary.stop_token_ids
        else:
            stops = shared.vocabulary.checked_stop_ids(stop_token_ids)
        if token_budget is not None:
            token_budget = operator.index(token_budget)
        arena = self._current_arena()
        return new_matcher(self, shared.tokenization, arena, shared.limits, stops, token_budget)

    def _current_arena(self) -> Arena:
        """A full arena is replaced. It lasts until each of its matchers has moved or ended."""
        if self._arena.size > self._shared.limits.state_cache_bytes:
            with CACHE_LOCK:
                self._arena = self._arena.replacement()
        return self._arena

    def __str__(self) -> str:
        """The grammar as EBNF, from its beginning even if a prefix is written."""
        return self._arena.alone(lambda: to_ebnf(self.term, self.vocabulary))

    def __repr__(self) -> str:
        constraint = repr(self.constraint)
        return f"<Grammar {constraint[:80] + '...' * (len(constraint) > 80)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Grammar._load, (self.constraint, self._shared.pickled)

    @classmethod
    @needs_large_stack
    def _load(cls, constraint: Constraint, pickled: bytes) -> "Grammar":
        """Pickles name this. Grammars that were pickled with one vocabulary share it again."""
        fingerprint = hashlib.sha256(pickled).digest()
        shared = _by_fingerprint.get(fingerprint)
        if shared is None:
            shared = _by_fingerprint[fingerprint] = _Shared(*pickle.loads(pickled))
            shared.pickled = pickled
        return cls(constraint, shared)


def _load_grammar(flat: tuple[Any, ...], pickled: bytes) -> Grammar:
    """Pickles that hold a flat constraint name this."""
    return Grammar._load(from_flat(*flat), pickled)


class Compiler:
    """Thread-safe. Each method raises `GrammarError`, which says where the fault is."""

    def __init__(self, vocabulary: Vocabulary, limits: Limits | None = None) -> None:
        if not isinstance(vocabulary, Vocabulary):
            kind = type(vocabulary).__name__
            raise TypeError(f"expected a Vocabulary, not {kind}: see Vocabulary.from_huggingface")
        self.vocabulary, self.limits = vocabulary, limits or Limits()
        self._shared = _Shared(vocabulary, self.limits)
        self._grammars: OrderedDict[Constraint, Grammar] = OrderedDict()
        self._seen: dict[int, ref[Grammar]] = {}
        self._ledger = Ledger()
        self._hits = self._misses = self._evictions_seen = 0

    def json_schema(
        self,
        schema: Any,
        extra_keys: bool = False,
        any_order: bool = False,
        whitespace: str = "flexible",
        **more: Any,
    ) -> Grammar:
        """`schema` is a dict, a bool, JSON text, or a type that pydantic can describe."""
        return self.compile(
            Constraint.json_schema(schema, extra_keys, any_order, whitespace, **more)
        )

    def regex(self, pattern: str) -> Grammar:
        """The whole output matches `pattern`."""
        return self.compile(Constraint.regex(pattern))

    def choice(self, options: Iterable[str]) -> Grammar:
        """The output is one of these texts."""
        return self.compile(Constraint.choice(options))

    def ebnf(self, text: str) -> Grammar:
        return self.compile(Constraint.ebnf(text))

    def lark(self, text: str) -> Grammar:
        return self.compile(Constraint.lark(text))

    def structural_tag(
        self,
        tag: Any,
        extra_keys: bool = False,
        any_order: bool = False,
        whitespace: str = "flexible",
        strict: bool = False,
        **more: Any,
    ) -> Grammar:
        """`tag` is a dict or JSON text, in either shape. `strict` refuses a missing schema."""
        return self.compile(
            Constraint.structural_tag(tag, extra_keys, any_order, whitespace, strict, **more)
        )

    @needs_large_stack
    def compile(self, constraint: Constraint) -> Grammar:
        """A grammar is kept once it is asked for again, or at once if it was costly.

        So one-off constraints neither push the useful ones out, nor age into work for the garbage
        collector.
        """
        if not isinstance(constraint, Constraint):
            raise TypeError(f"expected a Constraint, not {type(constraint).__name__}")
        key = hash(constraint)
        with CACHE_LOCK:
            grammar = self._grammars.get(constraint)
            earlier = self._seen.get(key)
            if grammar is None and earlier is not None:
                twin = earlier()  # it has the same hash
                grammar = twin if twin is not None and twin.constraint == constraint else None
            if grammar is not None:
                self._hits += 1
                self._keep(grammar)
                return grammar
        grammar = Grammar(constraint, self._shared)
        with CACHE_LOCK:
            self._misses += 1
            if len(self._seen) >= REMEMBERED:
                self._seen.clear()
            self._seen[key] = ref(grammar)
            if earlier is not None or grammar._work > COSTLY:
                self._keep(grammar)
        return grammar

    def _keep(self, grammar: Grammar) -> None:
        constraint = grammar.constraint
        if constraint not in self._grammars:
            self._grammars[constraint] = grammar
            grammar._arena.report_to(self._ledger)
            self._ledger.size += _source_cost(grammar)
        self._grammars.move_to_end(constraint)
        self._evict()

    def cache_info(self) -> dict[str, int]:
        return {
            "hits": self._hits,
            "misses": self._misses,
            "grammar_bytes": self._ledger.size,
            "mask_bytes": self._shared.tokenization.quotients.size,
            "term_bytes": lexemes.stored_bytes(),
        }

    def clear_cache(self) -> None:
        """Forget the compiled grammars. Those in use keep working."""
        with CACHE_LOCK:
            self._seen.clear()
            self._evictions_seen = -1
            self._evict()

    def _evict(self) -> None:
        # Kept grammars would keep alive the shared masks that have been evicted.
        evictions = self._shared.tokenization.evictions
        room = self.limits.grammar_cache_bytes if evictions == self._evictions_seen else -1
        self._evictions_seen = evictions
        while self._ledger.size > room and self._grammars:
            _, grammar = self._grammars.popitem(last=False)
            grammar._arena.report_to(None)
            self._ledger.size -= _source_cost(grammar)


def _source_cost(grammar: Grammar) -> int:
    return GRAMMAR_BYTES + BYTES_PER_SOURCE_CHARACTER * grammar._size
