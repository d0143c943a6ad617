"""The constraints that are made of other constraints, and the texts that go between them."""

from dataclasses import dataclass, replace

from handrail.errors import GrammarError, WorkLimitError
from handrail.grammar import scopes, terms
from handrail.grammar.cfg import normalize
from handrail.grammar.context import Context
from handrail.grammar.frontends.dispatch import free_text
from handrail.grammar.frontends.markers import markers_of
from handrail.grammar.meter import spend, steps_left
from handrail.grammar.terms import Term
from handrail.matching.constraint import Constraint, satisfiable

LEFT_OUT = "left out: "
NODE_COST = 40  # steps of work


@dataclass(frozen=True)
class Text(Constraint):
    """Exactly this text. Where it holds a special token's name, that token will do as well."""

    kind = "text"
    text: str

    def lower(self, context: Context) -> Term:
        return markers_of(context.vocabulary).one(self.text)

    @property
    def size(self) -> int:
        return len(self.text)


@dataclass(frozen=True)
class FreeText(Constraint):
    """Any text that holds none of `excludes`. After `max_tokens`, it ends as soon as it may."""

    kind = "free_text"
    excludes: tuple[str, ...] = ()
    max_tokens: int | None = None

    def lower(self, context: Context) -> Term:
        text = terms.lexeme(free_text(self.excludes))
        return text if self.max_tokens is None else terms.limited(text, self.max_tokens)


@dataclass(frozen=True)
class _Group(Constraint):
    parts: tuple[Constraint, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "parts", tuple(self.parts))

    @property
    def children(self) -> tuple[Constraint, ...]:
        return self.parts


@dataclass(frozen=True)
class _Wrapper(Constraint):
    body: Constraint

    @property
    def children(self) -> tuple[Constraint, ...]:
        return (self.body,)


class Sequence(_Group):
    """Each of the parts in turn."""

    kind = "sequence"

    def lower(self, context: Context) -> Term:
        spend(NODE_COST * len(self.parts))
        return terms.chain([part.lower(context) for part in self.parts])


class OneOf(_Group):
    """Any one of the parts. Tags and texts share a trie, so that many cost no more than a few."""

    kind = "one_of"

    def lower(self, context: Context) -> Term:
        spend(NODE_COST * len(self.parts))
        marked, others = [], []
        for part in self.parts:
            if isinstance(part, Tag):
                marked.append((part.begin, part.lower_rest(context)))
            elif isinstance(part, Text):
                marked.append((part.text, terms.EMPTY))
            else:
                others.append(part.lower(context))
        return terms.alt([markers_of(context.vocabulary).any_of(marked), *others])


@dataclass(frozen=True)
class Tag(_Wrapper):
    """The body between two markers, each of which is read as a `Text`."""

    kind = "tag"
    begin: str = ""
    end: str = ""

    def lower(self, context: Context) -> Term:
        return terms.seq(Text(self.begin).lower(context), self.lower_rest(context))

    def lower_rest(self, context: Context) -> Term:
        return terms.seq(self.body.lower(context), Text(self.end).lower(context))


@dataclass(frozen=True)
class Repeat(_Wrapper):
    """The body, from `low` to `high` times (None: no bound), with the separator in between."""

    kind = "repeat"
    low: int = 0
    high: int | None = None
    separator: str = ""

    def __post_init__(self) -> None:
        if self.low < 0 or (self.high is not None and self.high < self.low):
            raise GrammarError(f"nothing repeats from {self.low} to {self.high} times")

    def lower(self, context: Context) -> Term:
        if self.high == 0:
            return terms.EMPTY
        body = self.body.lower(context)
        again = terms.seq(Text(self.separator).lower(context), body)
        most = -1 if self.high is None else self.high - 1
        term = terms.seq(body, terms.repeated(again, max(self.low - 1, 0), most))
        if max(self.low, most) > 1:  # or each mask would count through a body that may be empty
            term = normalize(term, context)
        return term if self.low else terms.alt([term, terms.EMPTY])


@dataclass(frozen=True)
class Prefixed(_Wrapper):
    """What is left of the body once `written` has been written. It can only be a tree's root."""

    kind = "prefixed"
    written: str

    def lower(self, context: Context) -> Term:
        # No term stands for the rest of a text: a `Grammar` starts its matchers after the prefix.
        raise GrammarError("a constraint with a prefix cannot be a part of another")

    @property
    def size(self) -> int:
        return self.body.size + len(self.written)


@dataclass(frozen=True)
class Named(_Wrapper):
    """A part that a request gave in the field `param`: its response format, or a tool's input.

    Its errors and notes name it. It is lowered once, however often the tree holds it, and it is
    refused if nothing satisfies it, where another part would drop out of a choice in silence.
    If it is `optional`, it drops out with a note instead.
    """

    kind = "named"
    param: str
    tool: str | None = None
    optional: bool = False
    notes: tuple[str, ...] = ()

    def lower(self, context: Context) -> Term:
        if (term := context.memo.get(self)) is not None:
            return term
        label = "" if self.tool is None else f"tool {self.tool!r}: "
        own, before = replace(context, notes=list(self.notes)), steps_left()
        try:
            term = context.memo[self] = satisfiable(self.body.lower(own))
        except GrammarError as error:
            if self.optional and not isinstance(error, WorkLimitError):
                context.notes.append(f"{label}{LEFT_OUT}{error}")
                context.memo[self] = terms.NEVER
                return terms.NEVER
            ran_out = isinstance(error, WorkLimitError) and steps_left() < 0
            if ran_out and 2 * before < context.limits.compile_work:
                raise WorkLimitError(error.reason) from None  # the parts before it took the most
            kind = WorkLimitError if isinstance(error, WorkLimitError) else GrammarError
            raise kind(label + error.reason, error.where, self.param) from None
        context.notes += [label + note for note in own.notes]
        return term


class MarkerText(_Wrapper):
    """`body`, in which a special token also matches as the text of its name, as in XGrammar.

    Stop tokens never do. Nor does any token inside a schema's value, or between double quotes.
    """

    kind = "marker_text"

    def lower(self, context: Context) -> Term:
        return scopes.with_names(self.body.lower(replace(context, names_as_text=True, memo={})))
