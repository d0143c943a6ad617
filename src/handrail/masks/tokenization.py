# cython: language_level=3, wraparound=False
"""A vocabulary as matchers use it: its trie, its cache of quotients, and its special tokens."""

from typing import Any

import cython

from handrail.grammar import scopes
from handrail.native.callstack import on_large_stack
from handrail.vocabulary import Vocabulary

if not cython.compiled:
    from handrail.grammar.regular.lexemes import DEAD, State, step
    from handrail.grammar.terms import Tokens
    from handrail.masks.quotients import Quotients
    from handrail.native.table import untrack
    from handrail.parsing.closure import resolved
    from handrail.parsing.stacks import Arena, Stack
    from handrail.parsing.stepping import after_token
    from handrail.vocabulary.trie import Trie

NAMES = cython.declare(cython.int, scopes.NAMES)
NO_NAMES = cython.declare(cython.int, scopes.NO_NAMES)


@cython.final
@cython.cclass
class Tokenization:
    """What all grammars of one compiler share about its vocabulary."""

    vocabulary: Vocabulary
    texts: list[bytes]
    size: Any  # their number, as a Python int, to compare with ids of any size
    trie: Trie
    wildcards: frozenset[int]  # the special tokens that "any token" includes
    quotients: Quotients
    limit: cython.longlong
    evictions: cython.longlong
    names: "Tokenization | None"  # see `by_name`

    def __init__(self, vocabulary: Vocabulary, trie: Trie, limit: int) -> None:
        self.vocabulary, self.texts, self.trie = vocabulary, list(vocabulary.tokens), trie
        self.size = len(self.texts)
        untrack(self.texts)  # they hold only bytes, and are long
        untrack(cython.cast(list, vocabulary.tokens, typecheck=True))
        self.wildcards = frozenset(vocabulary.special_names) - set(vocabulary.stop_token_ids)
        self.quotients, self.limit = on_large_stack(Quotients, trie), limit

    def current(self) -> Quotients:
        """The cache of quotients, replaced by an empty one if it is over its budget."""
        if self.quotients.size > self.limit:
            self.quotients = Quotients(self.trie)
            self.evictions += 1
        return self.quotients

    def after(self, arena: Arena, stack: Stack, token: cython.int) -> Stack:
        """The stack after a token, or `arena.dead`."""
        text: bytes | None = self.trie.short_text(token)
        if text is None:
            text = self.texts[token]
        if not text and is_in_scope(arena, stack) and token in self.wildcards:
            spelled: Stack = self.by_name().after(arena, name_readers(arena, stack), token)
            return arena.merge([self.after_special(arena, stack, token), spelled])
        return after_token(arena, stack, token, text, len(text) > 0 or token in self.wildcards)

    def after_special(self, arena: Arena, stack: Stack, token: cython.int) -> Stack:
        """The stack after a special token that is taken as itself, and not as its name."""
        return after_token(arena, stack, token, b"", token in self.wildcards)

    def by_name(self) -> "Tokenization":
        """The same ids, where only the `wildcards` have text: their names."""
        if self.names is None:
            texts: list[bytes] = [b""] * len(self.texts)
            for token in self.wildcards:
                texts[token] = self.vocabulary.special_names[token].encode()
            spelled = Vocabulary(texts, stop_token_ids=self.vocabulary.stop_token_ids)
            self.names = Tokenization(spelled, Trie(texts), self.limit // 8)
        return self.names


def is_in_scope(arena: Arena, stack: Stack) -> cython.bint:
    """Whether some head of `stack` may read a special token as its name."""
    if stack.is_plain:
        return False
    head: Stack
    for head in resolved(arena, stack).heads:  # noqa: SIM110  (a generator would be slower)
        if head.marks & NAMES:
            return True
    return False


def name_readers(arena: Arena, stack: Stack) -> Stack:
    """The part of `stack` that may read a special token as its name: see `grammar.scopes`.

    A lexeme between quotes may not, so that no such token enters a JSON string that is written in
    EBNF or as a regex. It is known by taking an ordinary character, but not treating `"` as one.
    """
    readers: list[Stack] = []
    head: Stack
    for head in resolved(arena, stack).heads:
        if head.marks & (NAMES | NO_NAMES) != NAMES or isinstance(head.term, Tokens):
            continue
        ordinary: State = DEAD if head.state is None else step(head.state, ord("~"))
        if ordinary is DEAD or ordinary is step(head.state, ord('"')):
            readers.append(head)
    return arena.merge(readers)
