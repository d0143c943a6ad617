"""A constraint is a tree of small, hashable nodes, and is the same for every vocabulary.

The leaves here each hold a source for one front end, and `composition` has the nodes that join
them. To add a kind, write a frozen dataclass that has a `kind` and a `lower` method.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar

from handrail.errors import GrammarError
from handrail.grammar import terms
from handrail.grammar.cfg import normalize
from handrail.grammar.context import Context
from handrail.grammar.frontends.ebnf import lower_ebnf
from handrail.grammar.frontends.lark import lower_lark
from handrail.grammar.frontends.regex import parse_regex
from handrail.grammar.frontends.schema import lower_schema
from handrail.grammar.frontends.schema.options import (
    DEFAULT_OPTIONS,
    WHITESPACE,
    JsonOptions,
    Texts,
)
from handrail.grammar.frontends.source import json_text, load_json
from handrail.grammar.frontends.tags import lower_styled, lower_tag
from handrail.grammar.terms import Term
from handrail.native.callstack import needs_large_stack

EMBEDDED = {"type": "embedded"}
"""The format that stands, in a `StructuralTag`, for its `embedded` constraint."""
_usual_options = cache(JsonOptions)
_EBNF_RULE = re.compile(r"^[ \t\ufeff]*+[\w.-]++\s*+::=", re.MULTILINE)


class Constraint:
    """What an output must satisfy: the base of every node, and the constructors of the leaves."""

    kind: ClassVar[str]

    def __new__(cls, *fields: Any, **named: Any) -> Any:
        return object.__new__(cls) if cls is not Constraint else from_flat(*fields)

    def lower(self, context: Context) -> Term:
        """The term that matches this constraint's texts, or `NEVER` if there are none."""
        raise NotImplementedError

    @property
    def children(self) -> tuple["Constraint", ...]:
        return ()

    @property
    def size(self) -> int:
        """About how many characters it would take to write down."""
        return 1 + sum(child.size for child in self.children)

    def quoting(self, texts: Texts) -> "Constraint":
        """This leaf, with `texts` as the source for `x-quote` if it needs one."""
        return self

    def walk(self) -> Iterator["Constraint"]:
        """This node and every node under it, parents first and from left to right."""
        yield self
        for child in self.children:
            yield from child.walk()

    @staticmethod
    def of(
        kind: str, source: Any, options: JsonOptions = DEFAULT_OPTIONS, strict: bool = False
    ) -> "Constraint":
        """The leaf that the constructor named `kind` makes, with the options that apply to it."""
        if kind == "json_schema":
            return JsonSchema.of_schema(source, options)
        if kind == "structural_tag":
            return StructuralTag.of_tag(source, options, strict)
        if kind not in ("regex", "choice", "ebnf", "lark", "grammar"):
            raise GrammarError(f"{kind!r} is not a kind of constraint")
        return getattr(Constraint, kind)(source)

    @staticmethod
    def json_schema(
        schema: Any,
        extra_keys: bool = False,
        any_order: bool = False,
        whitespace: str = "flexible",
        **more: Any,
    ) -> "JsonSchema":
        """`schema` is a dict, a bool, JSON text, or a type that pydantic can describe."""
        return JsonSchema.of_schema(schema, _options(extra_keys, any_order, whitespace, more))

    @staticmethod
    def regex(pattern: str) -> "Regex":
        """The whole output matches `pattern`."""
        return Regex(_text(pattern, "a regex"))

    @staticmethod
    def choice(options: Iterable[str]) -> "Choice":
        """The output is one of these texts."""
        if isinstance(options, (str, bytes)) or not isinstance(options, Iterable):
            raise GrammarError(f"a choice is a list of strings, not {type(options).__name__}")
        texts = tuple(options)
        if set(map(type, texts)) != {str}:
            for index, text in enumerate(texts):
                if not isinstance(text, str):
                    raise GrammarError("a choice holds only strings", f"/{index}")
            texts = tuple(map(str.__str__, texts))  # the members of an enum, say
        return Choice(texts)

    @staticmethod
    def ebnf(text: str) -> "Ebnf":
        return Ebnf(_text(text, "an EBNF grammar"))

    @staticmethod
    def lark(text: str) -> "Lark":
        return Lark(_text(text, "a Lark grammar"))

    @staticmethod
    def grammar(text: str) -> "Ebnf | Lark":
        """EBNF if some line begins a `name ::=` rule, and otherwise Lark."""
        text = _text(text, "a grammar")
        return Ebnf(text) if _EBNF_RULE.search(text) else Lark(text)

    @staticmethod
    def structural_tag(
        tag: Any,
        extra_keys: bool = False,
        any_order: bool = False,
        whitespace: str = "flexible",
        strict: bool = False,
        **more: Any,
    ) -> "StructuralTag":
        """`tag` is a dict, JSON text or a pydantic model. `strict` refuses a missing schema."""
        options = _options(extra_keys, any_order, whitespace, more)
        return StructuralTag.of_tag(tag, options, strict)


@dataclass(frozen=True)
class SourceLeaf(Constraint):
    """A leaf that is written in the language of one front end."""

    source: str

    @property
    def size(self) -> int:
        return len(self.source)


@dataclass(frozen=True)
class JsonSchema(SourceLeaf):
    """An instance of a schema. The schema is kept as JSON text, which is hashable and exact."""

    kind = "json_schema"
    options: JsonOptions = DEFAULT_OPTIONS
    style: str = "json"
    """How the value is spelled: one of the styles of a structural tag's `json_schema` format."""

    def __hash__(self) -> int:
        # A compile hashes several times, and a string keeps its hash.
        return hash((self.source, self.options.quote_source))

    @staticmethod
    def of_schema(schema: Any, options: JsonOptions, style: str = "json") -> "JsonSchema":
        if not isinstance(schema, (str, bytes, dict, bool, Mapping)):
            schema = _schema_of_type(schema)
        source = json_text(schema)
        if options.quote_source is not None:
            options = options.for_text(source)
        # Each request comes this way, and a frozen dataclass's constructor takes twice as long.
        leaf = object.__new__(JsonSchema)
        leaf.__dict__.update(source=source, options=options, style=style)
        return leaf

    def quoting(self, texts: Texts) -> Constraint:
        return replace(self, options=self.options.quoting(texts).for_text(self.source))

    @property
    def size(self) -> int:
        return len(self.source) + self.options.size

    def lower(self, context: Context) -> Term:
        schema = load_json(self.source, context)
        if self.style == "json":
            return lower_schema(schema, context, self.options)
        return lower_styled(schema, context, self.options, self.style)


@dataclass(frozen=True)
class StructuralTag(SourceLeaf):
    kind = "structural_tag"
    options: JsonOptions = DEFAULT_OPTIONS
    strict: bool = False
    embedded: Constraint | None = None
    """What each `EMBEDDED` format in the tag stands for."""

    @staticmethod
    def of_tag(
        tag: Any, options: JsonOptions, strict: bool = False, embedded: Constraint | None = None
    ) -> "StructuralTag":
        if hasattr(tag, "model_dump_json"):
            tag = tag.model_dump_json()
        return StructuralTag(json_text(tag), options, bool(strict), embedded)

    def quoting(self, texts: Texts) -> Constraint:
        return replace(self, options=self.options.quoting(texts).for_text(self.source))

    @property
    def children(self) -> tuple[Constraint, ...]:
        return () if self.embedded is None else (self.embedded,)

    @property
    def size(self) -> int:
        return len(self.source) + self.options.size + (self.embedded.size if self.embedded else 0)

    def lower(self, context: Context) -> Term:
        embedded = None if self.embedded is None else satisfiable(self.embedded.lower(context))
        tag = load_json(self.source, context)
        return lower_tag(tag, context, self.options, self.strict, embedded)


class Regex(SourceLeaf):
    kind = "regex"

    def lower(self, context: Context) -> Term:
        regex = parse_regex(self.source, max_nesting=context.limits.grammar_nesting)
        return _spellable(terms.lexeme(regex), context)


class Ebnf(SourceLeaf):
    kind = "ebnf"

    def lower(self, context: Context) -> Term:
        return lower_ebnf(self.source, context)


class Lark(SourceLeaf):
    kind = "lark"

    def lower(self, context: Context) -> Term:
        return lower_lark(self.source, context)


@dataclass(frozen=True)
class Choice(Constraint):
    """One of some texts. Each is plain text, even where it spells a special token."""

    kind = "choice"
    texts: tuple[str, ...]

    @property
    def size(self) -> int:
        return len(self.texts) + sum(map(len, self.texts))

    def lower(self, context: Context) -> Term:
        if not self.texts:
            raise GrammarError("a choice is a list of at least one string")
        return _spellable(terms.choice(self.texts), context)


def from_flat(kind: str, source: str, options: tuple[tuple[str, Any], ...] = ()) -> Constraint:
    """Reads a constraint that was pickled as a kind, a source text and pairs of options."""
    fields = dict(options)
    strict = fields.pop("strict", False)
    if kind == "choice":
        return Choice(tuple(json.loads(source)))
    return Constraint.of(kind, source, JsonOptions(**fields), strict)


def _options(
    extra_keys: bool, any_order: bool, whitespace: str, more: dict[str, Any]
) -> JsonOptions:
    """The usual options are made once: that would take as long as the rest of a cached compile."""
    if more or whitespace not in WHITESPACE:
        return JsonOptions(extra_keys, any_order, whitespace, **more)
    return _usual_options(bool(extra_keys), bool(any_order), whitespace)


def satisfiable(term: Term) -> Term:
    if term is terms.NEVER:
        raise GrammarError("no text satisfies this constraint")
    return term


def _spellable(term: Term, context: Context) -> Term:
    return normalize(term, context) if context.vocabulary.unspellable else term


def _text(source: Any, what: str) -> str:
    if not isinstance(source, str):
        raise GrammarError(f"{what} is a string, not {type(source).__name__}")
    return str(source)


@needs_large_stack
def _schema_of_type(annotation: Any) -> dict[str, Any]:
    import pydantic

    from handrail.grammar.frontends.schema.annotations import AcceptedValues

    if annotation is None or isinstance(annotation, (int, float, list, tuple)):
        raise GrammarError(f"a schema is an object or a boolean, not {type(annotation).__name__}")
    try:
        if not isinstance(annotation, pydantic.TypeAdapter):
            annotation = pydantic.TypeAdapter(annotation)
        return dict(annotation.json_schema(schema_generator=AcceptedValues))
    except pydantic.PydanticUserError as error:
        raise GrammarError(f"this type has no JSON Schema: {error.message}") from None
