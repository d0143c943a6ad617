"""Writes an object that must differ from the earlier items of its array, whatever their number.

Only the rivals matter: the earlier objects that agree with all the members written so far. While
a slot with endless values is still to come, the object can always differ there, so a member is
written freely and just narrows the rivals. As a rule none is left after the first. Only at the last
such slot do those that remain become debts, as in `object_plans`.
"""

from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

from handrail.grammar.frontends.schema.algebra import close
from handrail.grammar.frontends.schema.cells import bits_of
from handrail.grammar.frontends.schema.emptiness import Search
from handrail.grammar.frontends.schema.examples import some_values
from handrail.grammar.frontends.schema.items import Deferred, Lexemes, is_endless
from handrail.grammar.frontends.schema.nodes import UNBOUNDED, Node, ObjectShape
from handrail.grammar.frontends.schema.numerals import without_readings
from handrail.grammar.frontends.schema.object_plans import Progress
from handrail.grammar.frontends.schema.object_walker import ObjectState, ObjectWalker
from handrail.grammar.frontends.schema.rivals import ABSENT, Rivals
from handrail.grammar.frontends.schema.shapes import without_objects
from handrail.grammar.frontends.schema.syntax import JsonSyntax, Lowering
from handrail.grammar.regular.expressions import NOTHING, Regex
from handrail.grammar.regular.languages import matches
from handrail.grammar.terms import (
    EMPTY,
    JSON_KEY,
    NEVER,
    RAW,
    Term,
    alt,
    distinct,
    lexeme,
    literal,
    recorded,
    seq,
    words,
)

_QUOTE = literal('"')


class UniqueObjects:
    """The objects of one plain shape."""

    def __init__(self, lowering: Lowering, node: Node, shape: ObjectShape, search: Search) -> None:
        shape = close(shape) if search.narrow else shape
        self._walker = cache(partial(_Walker, lowering, node, shape, search=search))

    def can_always_differ(self, syntax: JsonSyntax) -> bool:
        return self._walker(syntax).endless > 0

    def differing(self, syntax: JsonSyntax, rivals: Rivals) -> Term:
        """What follows the opening mark of an object that is none of `rivals`."""
        return self._walker(syntax).differing(_Place(None, None, 0), rivals)


class _Place(NamedTuple):
    """How far an object has come. The first two are as in `ObjectState`."""

    progress: Progress | None
    taken: list[bytes] | None
    members: int


class _Walker(ObjectWalker):
    """Its own states are those of an object that has no rivals."""

    syntax: JsonSyntax

    @cached_property
    def endless(self) -> int:
        """The slots at which an object can always differ, and which it cannot pass over."""
        planner, found = self.planner, 0
        for number, slot in enumerate(planner.slots):
            if number >= planner.named:
                is_roomy = planner.start.rooms[number - planner.named] == UNBOUNDED
                found |= (is_roomy and self.search.height(slot.node) > 0) << number
            elif planner.required >> number & 1 or not self.lowering.strict_order:
                found |= is_endless(slot.node, self.search) << number
        return found

    @cached_property
    def inhabited(self) -> int:
        """The slots that can have a value."""
        slots = enumerate(self.planner.slots)
        return sum(1 << number for number, slot in slots if self.search.height(slot.node))

    @cached_property
    def varied(self) -> int:
        """The slots that can be filled, or left out, in more than one way."""
        planner = self.planner
        required = [(i, planner.slots[i].node) for i in bits_of(planner.required)]
        fixed = sum(1 << i for i, node in required if len(some_values(node, 2, self.search)) < 2)
        return self.inhabited & ~fixed

    @cached_property
    def lexemes(self) -> Callable[[Node], Lexemes]:
        return cache(partial(Lexemes, syntax=self.syntax))

    def differing(self, place: _Place, rivals: Rivals, mark: Term | None = None) -> Term:
        """The rest of an object that must differ from `rivals`."""
        progress, taken, _ = place
        if not rivals.batches:
            if progress is None:
                return self.start
            return (
                self.state(progress, taken)
                if mark is None
                else ObjectState(self, progress, taken, mark)
            )
        named = self.planner.named
        has_few_others = self.inhabited >> named and not self.endless >> named
        if has_few_others and rivals.all_keys() - set(self.shape.keys()):
            return self.indebted(progress, rivals, mark)
        if self.endless & ~(progress.gone if progress else 0):
            return _State(self, place, mark, rivals)
        return self.indebted(progress, rivals, mark)

    def indebted(
        self, progress: Progress | None, rivals: Rivals, mark: Term | None = None
    ) -> ObjectState:
        """The same, with a debt for each rival."""
        shape = without_objects(self.shape, rivals.items())
        walker = ObjectWalker(self.lowering, self.node, shape, self.syntax, self.search)
        if progress is not None:
            progress = walker.planner.start._replace(gone=progress.gone, size=progress.size)
        return ObjectState(walker, progress, None, mark)


class _State(ObjectState):
    """The rest of an object that has rivals, and an endless slot still to come."""

    walker: _Walker

    def __init__(self, walker: _Walker, place: _Place, mark: Term | None, rivals: Rivals) -> None:
        super().__init__(walker, place.progress, place.taken, mark)
        self.rivals, self.members, self.is_shared = rivals, place.members, False
        plain = walker.start if self.first else walker.state(self.progress, None)
        self.offers = plain.offers  # since it can still differ after any key

    def may_close(self) -> bool:
        return super().may_close() and self.members not in self.rivals.sizes()

    def undeclared(
        self, number: int, before: Progress, taken: list[bytes], only_new: bool = False
    ) -> Term:
        """Rivals' keys are listed apart, since what follows must be alike for all the others."""
        keys = self.walker.planner.classes[number - self.walker.planner.named].keys
        theirs = [key for key in self.rivals.all_keys() if matches(keys, key)]
        listed = sorted(set(map(self.walker.syntax.spell_key, theirs)).difference(taken))
        new = super().undeclared(number, before, sorted(taken + listed))
        if only_new and new is not NEVER:
            return new
        return alt([new, words(listed, partial(self.after_key, number, before))])

    def after_key(
        self, number: int, before: Progress, word: bytes | None, only_new: bool = False
    ) -> Term:
        """A member and all that follows. With `only_new`, rivals' values may be left out."""
        walker, planner, rivals = self.walker, self.walker.planner, self.rivals
        for passed in bits_of(before.gone & ~self.progress.gone):
            rivals = rivals.having(str(planner.slots[passed].key), ABSENT)
        if word is None or not rivals.have_key(key := walker.syntax.read_key(word)):
            return super().after_key(number, before, word)
        taken = (
            self.taken if number < planner.named else sorted([*(self.taken or walker.ranked), word])
        )
        after = planner.after(before, number, 0)
        member = _Member(walker, key, after, _Place(after, taken, self.members + 1), rivals)
        value = member.value(only_new)
        if value is not None:
            return seq(walker.syntax.colon, value)
        exact = walker.indebted(before, rivals)
        return exact.after_key(number, exact.progress, word)

    def way_out(self) -> Term:
        if self.may_close():
            return self.closing()
        walker = self.walker
        wanted = walker.planner.required & ~self.progress.gone or walker.endless
        number, before = next(slot for slot in self.next_slots() if wanted >> slot[0] & 1)
        if number >= walker.planner.named:
            return seq(
                self.mark, self.undeclared(number, before, self.taken or walker.ranked, True)
            )
        word = walker.spelled[number]
        return seq(self.mark, seq(literal(word), self.after_key(number, before, word, True)))


class _Member(NamedTuple):
    """A member at a key that some rivals have."""

    walker: _Walker
    key: str
    after: Progress
    place: _Place  # after it
    rivals: Rivals

    def rest(self, value: Any, mark: Term | None = None) -> Term:
        return self.walker.differing(self.place, self.rivals.having(self.key, value), mark)

    def value(self, only_new: bool) -> Term | None:
        """A value and all that follows, or None if it takes debts to tell which may come."""
        walker, syntax, left = self.walker, self.walker.syntax, ~self.after.gone
        node = walker.shape.value_at(self.key)
        if walker.endless & walker.planner.required & left:
            # The text is judged only after the next key's mark, which few tokens go past.
            body = seq(walker.lowering.value(node, syntax), syntax.next_key)
            return recorded(body, lambda text: self.rest(syntax.read_first(text), EMPTY))
        lexemes = walker.lexemes(node)
        has_others = walker.search.height(lexemes.others) > 0
        is_last = False
        if not walker.endless & left:  # then a rival's value may leave no way to differ
            is_last = not walker.inhabited & left and self.rivals.sizes() == {self.place.members}
            has_room = walker.varied & left and self.rivals.all_differ_at(self.key)
            if has_others or lexemes.words or not (is_last or has_room):
                return None

        def one_spelling(regex: Regex, encoding: int, theirs: list[bytes], opening: bytes) -> Term:
            new = distinct(
                regex, encoding, theirs, lambda _: walker.differing(self.place, Rivals())
            )
            if is_last or (only_new and new is not NEVER):
                return new
            return alt([new, words(theirs, partial(self._after_word, opening))])

        strings, integers = self.rivals.spellings(self.key, lexemes, syntax)
        listed = words(lexemes.words, partial(self._after_word, b'"'))
        string = seq(_QUOTE, alt([listed, one_spelling(lexemes.strings, JSON_KEY, strings, b'"')]))
        other = walker.lowering.value(lexemes.others, syntax) if has_others else NEVER
        number = NEVER
        if lexemes.numbers is not NOTHING and (is_last or only_new):
            fresh = without_readings(lexemes.numbers, self.rivals.numbers(self.key))
            number = seq(lexeme(fresh), walker.differing(self.place, Rivals()))
        if number is NEVER and not is_last:
            other = alt([other, lexeme(lexemes.numbers)])
        other = recorded(other, lambda text: self.rest(syntax.read(text)))
        return alt([string, one_spelling(lexemes.integers, RAW, integers, b""), number, other])

    def _after_word(self, opening: bytes, word: bytes) -> Term:
        syntax = self.walker.syntax
        value = syntax.read(opening + word)
        if self.walker.planner.required & ~self.after.gone:  # most masks stop within the next mark
            return seq(syntax.next_key, Deferred(self.rest, value, EMPTY))
        return Deferred(self.rest, value)
