"""Writes an object that has counts or excluded shapes, offering only what can be completed."""

from bisect import insort
from collections.abc import Hashable
from functools import cached_property, partial

from handrail.grammar.frontends.schema.cells import bits_of, shallowest, simplest
from handrail.grammar.frontends.schema.emptiness import Search
from handrail.grammar.frontends.schema.examples import strings_of
from handrail.grammar.frontends.schema.naming import can_be_blank, name_of
from handrail.grammar.frontends.schema.nodes import UNBOUNDED, Node, ObjectShape
from handrail.grammar.frontends.schema.object_plans import ObjectPlanner, Progress
from handrail.grammar.frontends.schema.syntax import Lowering, Syntax
from handrail.grammar.meter import spend
from handrail.grammar.terms import Lazy, Term, alt, chain, literal, seq, words

MAX_SHARED_STATES = 256

Place = tuple[int, Progress]
"""A slot's number, and the progress once the slots before it are passed."""


class ObjectWalker:
    """What the states of one such object share. `start` is the term after its opening mark."""

    def __init__(
        self, lowering: Lowering, node: Node, shape: ObjectShape, syntax: Syntax, search: Search
    ) -> None:
        spend(20)
        self.lowering, self.node, self.shape = lowering, node, shape
        self.syntax, self.search = syntax, search
        self.start = ObjectState(self, None, None)
        self._states: dict[Progress, ObjectState] = {}

    @cached_property
    def planner(self) -> ObjectPlanner:
        return ObjectPlanner(self.shape, self.search)

    @cached_property
    def spelled(self) -> list[bytes]:
        keys = (slot.key for slot in self.planner.slots)
        return [self.syntax.spell_key(key) for key in keys if isinstance(key, str)]

    @cached_property
    def ranked(self) -> list[bytes]:
        return sorted(self.spelled)

    def state(self, progress: Progress, taken: list[bytes] | None) -> "ObjectState":
        state = self._states.get(progress) if taken is None else None
        if state is None:
            state = ObjectState(self, progress, taken)
            if taken is None and len(self._states) < MAX_SHARED_STATES:
                self._states[progress] = state
        return state


class ObjectState(Lazy):
    """The rest of an object. `taken` is every key that is named or written, once those differ.

    `mark` replaces what comes before the next key.
    """

    def __init__(
        self,
        walker: ObjectWalker,
        progress: Progress | None,
        taken: list[bytes] | None,
        mark: Term | None = None,
    ) -> None:
        self.walker = walker
        self.first = progress is None
        self._progress = progress
        self.taken, self.is_shared = taken, taken is None and mark is None
        syntax = walker.syntax
        self.mark = (syntax.first_key if self.first else syntax.next_key) if mark is None else mark
        self._body: Term | None = None

    @property
    def name(self) -> str:  # type: ignore[override]
        return name_of(self.walker.node, "object" if self.first else "members")

    @property
    def nullable(self) -> bool:  # type: ignore[override]
        return can_be_blank(self.closing()) and self.may_close()

    @property
    def likeness(self) -> Hashable:
        return self.walker, self._progress

    @property
    def progress(self) -> Progress:
        return self._progress or self.walker.planner.start

    def closing(self) -> Term:
        return self.walker.syntax.object_empty if self.first else self.walker.syntax.object_close

    def may_close(self) -> bool:
        planner, progress = self.walker.planner, self.progress
        if planner.required & ~progress.gone or progress.size < planner.shape.low:
            return False
        return not planner.without(progress, (1 << planner.named) - 1).owed

    def expand(self) -> Term:
        if self._body is not None:
            return self._body
        walker = self.walker
        spelled, places, classes = self.offers
        options = [words(spelled, lambda word: self.after_key(*places[word], word))]
        options += [self.undeclared(*place, self.taken or walker.ranked) for place in classes]
        body = seq(self.mark, alt(options))
        if self.may_close():
            body = alt([body, self.closing()])
        if self.is_shared:  # else it serves one output: see `Lazy.expand`
            self._body = body
        return body

    @cached_property
    def offers(self) -> tuple[list[bytes], dict[bytes, Place], list[Place]]:
        """The named keys that may come next, sorted; the place of each; and those of classes."""
        walker, slots = self.walker, self.next_slots()
        named = walker.planner.named
        places = {walker.spelled[slot[0]]: slot for slot in slots if slot[0] < named}
        return sorted(places), places, [slot for slot in slots if slot[0] >= named]

    def undeclared(self, number: int, before: Progress, taken: list[bytes]) -> Term:
        """A key of one class, and all that follows it."""
        keys = self.walker.planner.classes[number - self.walker.planner.named].keys
        return self.walker.syntax.free_key(keys, taken, partial(self.after_key, number, before))

    def next_slots(self) -> list[Place]:
        """The slots that may come next."""
        planner, progress = self.walker.planner, self.progress
        lowering = self.walker.lowering
        ordered = planner.declared if lowering.strict_order else 0
        candidates = ((1 << len(planner.slots)) - 1) & ~progress.gone
        missing = planner.required & ~progress.gone
        if missing and not lowering.any_order:  # only the first, and no undeclared key before it
            candidates &= ((1 << planner.declared) - 1) & ~(missing & (missing - 1))
        # A slot whose absence pays no debt can join a plan, unless that passes over a step.
        steps = planner.plan(progress) or ()
        first_step = min((step.slot for step in steps if step.slot < ordered), default=UNBOUNDED)
        found = []
        for number in bits_of(candidates):
            spend(15)
            slot = planner.slots[number]
            if number >= planner.named and not progress.rooms[number - planner.named]:
                continue
            if (
                number <= first_step
                and not slot.missed & self.progress.owed
                and planner.shape.high == UNBOUNDED
            ):
                possible = bool(planner.search.height(slot.node))
            else:
                possible = self._is_free(number, progress) or bool(self._outcomes(number, progress))
            if possible:
                found.append((number, progress))
            if number < ordered:
                if planner.required >> number & 1:
                    break
                progress = planner.without(progress, 1 << number)
        return found

    def _is_free(self, number: int, before: Progress) -> bool:
        """Whether the object can be completed after any value of a slot."""
        planner = self.walker.planner
        has_value = planner.search.height(planner.slots[number].node) > 0
        return has_value and planner.plan(planner.after(before, number, 0)) is not None

    def _outcomes(self, number: int, before: Progress) -> list[tuple[Node, Progress]]:
        """The kinds of value for a slot after which the object can be completed."""
        planner = self.walker.planner
        cells = planner.cells(number, before.owed)
        outcomes = [(node, planner.after(before, number, paid)) for node, paid in cells]
        if len(cells) > 1 and self._is_free(number, before):
            return outcomes
        return [(node, after) for node, after in outcomes if planner.plan(after) is not None]

    def after_key(self, number: int, before: Progress, word: bytes | None) -> Term:
        walker, taken, outcomes = self.walker, self.taken, self._outcomes(number, before)
        if word is not None and number >= walker.planner.named:
            taken = list(taken or walker.ranked)
            insort(taken, word)
            if not walker.planner.classes[number - walker.planner.named].is_exact:
                node = walker.shape.value_at(walker.syntax.read_key(word))
                outcomes = [(node, after) for _, after in outcomes]
        return alt(
            seq(walker.syntax.member(word, node, walker.lowering), walker.state(after, taken))
            for node, after in outcomes
        )

    def way_out(self) -> Term:
        if self.may_close():
            return self.closing()
        walker, syntax = self.walker, self.walker.syntax
        taken = set(self.taken or walker.ranked)
        parts: list[Term] = []
        steps = shallowest(partial(walker.planner.plan, self.progress), walker.search)
        for _, key, node, times in sorted(steps, key=lambda step: step.slot):
            names = iter([key]) if isinstance(key, str) else strings_of(key)
            node = simplest(node, walker.search)
            spellings = map(syntax.spell_key, names)
            for _ in range(times):
                word = next(each for each in spellings if isinstance(key, str) or each not in taken)
                taken.add(word)
                mark = syntax.next_key if parts else self.mark
                parts += [mark, literal(word), syntax.member(word, node, walker.lowering)]
        return chain([*parts, syntax.object_close])
