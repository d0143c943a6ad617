"""The options that say which of a schema's valid texts are generated."""

from collections.abc import ItemsView, Mapping, Sequence
from dataclasses import dataclass, replace
from types import EllipsisType
from typing import Any

from handrail.errors import GrammarError
from handrail.grammar.frontends.source import json_text

WHITESPACE = ("flexible", "adaptive", "compact", "spaced")


Texts = Sequence[str] | EllipsisType


@dataclass(frozen=True)
class JsonOptions:
    """Give each new field a default: pickles that were made without it then take that."""

    extra_keys: bool = False
    """Allow keys that a schema does not declare."""
    any_order: bool = False
    """Let an object's keys come in any order."""
    whitespace: str = "flexible"
    strict_order: bool = False
    """Keep optional keys in their declared order too. `any_order` overrides it."""
    infer_types: bool = False
    """Give a schema without `type` the type that its keywords are about."""
    resources: Any = ()
    """Other schemas that `$ref` may name, by URI. Kept as pairs of a URI and JSON text."""
    quote_source: Any = None
    """The text, or the texts, that strings with `x-quote` are spans of. Kept as a tuple.

    `...` is for checking a schema before its text is known, and lets such strings be anything.
    """

    def __post_init__(self) -> None:
        if self.whitespace not in WHITESPACE:
            known = ", ".join(WHITESPACE)
            raise GrammarError(f"whitespace is one of {known}, not {self.whitespace!r}")
        if self.resources != ():
            object.__setattr__(self, "resources", _resource_texts(self.resources))
        if self.quote_source not in (None, ...):
            object.__setattr__(self, "quote_source", _source_texts(self.quote_source))

    @property
    def size(self) -> int:
        """The characters of the resources and of the source."""
        size = sum(map(len, self.quote_source)) if isinstance(self.quote_source, tuple) else 0
        return size + sum(len(text) for _, text in self.resources) if self.resources else size

    def quoting(self, texts: Texts) -> "JsonOptions":
        """These options with a source for `x-quote`, unless they have one."""
        return self.updated(quote_source=texts) if self.quote_source is None else self

    def for_text(self, schema: str) -> "JsonOptions":
        """Without a source that this schema has no use for, so that requests share its grammar."""
        if self.quote_source is None or self.resources or "x-quote" in schema:
            return self
        return replace(self, quote_source=None)

    def updated(self, **fields: Any) -> "JsonOptions":
        """A copy with the fields that are given and are not None."""
        given = {name: value for name, value in fields.items() if value is not None}
        return replace(self, **given) if given else self


def _resource_texts(resources: Any) -> tuple[tuple[str, str], ...]:
    pairs = resources.items() if isinstance(resources, Mapping) else resources or ()
    if not isinstance(pairs, ItemsView | tuple) or not all(
        isinstance(pair, tuple) and isinstance(pair[0], str) for pair in pairs
    ):
        raise GrammarError("resources is a dict from URIs to schemas")
    return tuple((uri, json_text(schema)) for uri, schema in pairs)


def _source_texts(source: Any) -> tuple[str, ...]:
    texts = tuple(source) if isinstance(source, list | tuple) else (source,)
    if not all(isinstance(text, str) for text in texts):
        raise GrammarError("quote_source is a string or a list of strings")
    return texts


DEFAULT_OPTIONS = JsonOptions()
GENERATION_OPTIONS = JsonOptions(whitespace="adaptive", infer_types=True)
"""The defaults wherever Handrail itself runs the model."""
