# cython: language_level=3, annotation_typing=False
"""Finds what a reference points to: in the schema, in a given resource or in a metaschema.

Nothing is ever fetched.
"""

import posixpath
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote, urljoin

import cython

from handrail.errors import GrammarError
from handrail.grammar.context import Context
from handrail.grammar.frontends.source import load_json

if not cython.compiled:
    from handrail.grammar.meter import spend

# The values of these are data, in which `$id` means nothing.
DATA_KEYWORDS = frozenset(["enum", "const", "default", "examples"])
# The keys below these are names, and their values are schemas.
MAP_KEYWORDS = frozenset(
    ["properties", "patternProperties", "$defs", "definitions", "dependencies", "dependentSchemas"]
)
# The value of each of these is a schema, or a list of schemas.
SCHEMA_KEYWORDS = frozenset(
    [
        *("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "contentSchema"),
        *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
        *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    ]
)
RECURSIVE_ANCHOR = ""  # `$recursiveAnchor` is a dynamic anchor without a name
METASCHEMA_HOST = "//json-schema.org/"
MISSING = object()
_DRAFTS = (
    *(("draft-04", 4), ("draft-07", 7), ("draft-06", 6), ("draft-03", 4)),
    *(("draft/2019-", 2019), ("draft/2020-", 2020)),
)
_IDENTIFIER = re.compile(r'"\$?id"\s*+:\s*+"([^"]*+)')


def draft_of(document: Any) -> int:
    """The draft that a document names, or 0."""
    name = document.get("$schema") if isinstance(document, dict) else None
    if isinstance(name, str):
        for mark, draft in _DRAFTS:
            if mark in name:
                return draft
    return 0


def identifier_of(schema: dict[str, Any], draft: int, is_root: bool = False) -> str:
    """The address that the references inside `schema` are relative to, if it sets one."""
    name = schema.get("id" if draft == 4 else "$id")
    if not isinstance(name, str) or (0 < draft <= 7 and "$ref" in schema and not is_root):
        return ""
    return name.partition("#")[0]


class Index:
    """The identifiers and anchors of some documents. A *resource* is a schema with an address.

    Those under an unknown keyword, such as OpenAPI's `components`, count only where no real
    subschema has the same name.
    """

    def __init__(self) -> None:
        self.resources: dict[str, Any] = {}
        self.bases: dict[int, str] = {}
        self.anchors: dict[tuple[int, str], Any] = {}
        self.dynamic: dict[int, dict[str, Any]] = {}

    def add(self, document: Any, uri: str, draft: int) -> list[Any]:
        """Indexes a document that was found at `uri`, and returns its resources."""
        self.resources.setdefault(uri, document)
        self.bases[id(document)] = uri
        found = [document]
        pending = [(document, document, uri)]
        unknown: list[tuple[Any, Any, str]] = []
        while pending or unknown:
            value, resource, base = (pending or unknown).pop()
            spend(5)
            if isinstance(value, list):
                pending += [(item, resource, base) for item in value]
            elif isinstance(value, dict):
                spend(15 + 2 * len(value))
                if address := identifier_of(value, draft, value is document):
                    resource, base = value, joined(base, address)
                    self.bases[id(value)] = base
                    self.resources.setdefault(base, value)
                    found.append(value)
                self._add_anchors(value, resource)
                for keyword, child in value.items():
                    if keyword in MAP_KEYWORDS and isinstance(child, dict):
                        pending += [(item, resource, base) for item in child.values()]
                    elif keyword in SCHEMA_KEYWORDS:
                        pending.append((child, resource, base))
                    elif keyword not in DATA_KEYWORDS and isinstance(child, dict | list):
                        unknown.append((child, resource, base))
        return found

    def _add_anchors(self, schema: dict[str, Any], resource: Any) -> None:
        for keyword in ("$anchor", "$dynamicAnchor", "$id", "id"):
            name = schema.get(keyword)
            if isinstance(name, str):
                name = name.partition("#")[2] if keyword.endswith("id") else name
                self.anchors.setdefault((id(resource), name), schema)
                if keyword == "$dynamicAnchor":
                    self.dynamic.setdefault(id(resource), {}).setdefault(name, schema)
        if schema is resource and schema.get("$recursiveAnchor") is True:
            self.dynamic.setdefault(id(resource), {})[RECURSIVE_ANCHOR] = schema


@cython.final
@cython.cclass
class References:
    """Resolves the references of a schema. A document is indexed only once one needs that."""

    def __init__(self, document: Any, given: Iterable[tuple[str, str]], context: Context) -> None:
        self.document, self.context = document, context
        self.draft = draft_of(document)
        self.others: dict[str, Any] = {}
        """The other documents that have been read, by URI."""
        self._unread: dict[str, str] = {}
        for uri, text in given:
            self._unread[joined("", uri.removesuffix("#"))] = text
        self._drafts: dict[int, int] = {}  # of their resources
        self._index: Index | None = None

    @property
    def index(self) -> Index:
        if self._index is None:
            index = Index()
            index.add(self.document, "", self.draft)
            self._index = index
        return self._index

    def draft_at(self, resource: Any) -> int:
        return self._drafts.get(id(resource), self.draft) if self._drafts else self.draft

    def _add(self, uri: str, document: Any) -> None:
        self.others[uri] = document
        draft = draft_of(document) or self.draft
        self._drafts |= dict.fromkeys(map(id, self.index.add(document, uri, draft)), draft)

    def _read(self, uri: str) -> None:
        text = self._unread.pop(uri)
        spend(len(text) // 8)
        try:
            document = load_json(text, self.context)
        except GrammarError as error:
            raise GrammarError(f"in the resource {uri[:200]!r}, {error}") from None
        self._add(uri, document)

    def _resource_at(self, address: str, base: str) -> Any:
        """A resource answers to the URI that it was given under, and to its own `$id`."""
        uri, known = joined(base, address), self.index.resources
        # Under a base such as "https://example.com/a.json", "b.json" may be given by that name.
        for name in (uri, joined("", address)) if ":" in base else (uri,):
            if name not in known and name in self._unread:
                self._read(name)
            if name in known:
                return known[name]
        if METASCHEMA_HOST in uri and (metaschema := _metaschema(uri)) is not None:
            self._add(uri, metaschema)
        for name in [] if uri in known else list(self._unread):
            if _may_define(self._unread[name], uri) and uri not in known:
                self._read(name)
        return known.get(uri)

    def resolve(self, reference: str, resource: Any) -> tuple[Any, Any]:
        """The schema that `reference` means inside `resource`, and the resource that holds it."""
        spend(30 + len(reference))
        address, _, fragment = reference.partition("#")
        if "%" in fragment:
            fragment = unquote(fragment)
        if address:
            resource = self._resource_at(address, self.index.bases.get(id(resource), ""))
            if resource is None:
                reason = "is outside this schema and its `resources`, and is not fetched"
                raise GrammarError(f"{reference[:200]!r} {reason}")
        target, holder = self._find(fragment, resource)
        if target is MISSING and not address:
            # Many schemas give each part an identifier, and still mean the document by "#".
            target, holder = self._find(fragment, self.document)
        if target is MISSING:
            raise GrammarError(f"{reference[:200]!r} points to nothing")
        if not isinstance(target, (dict, bool)):
            raise GrammarError(f"{reference[:200]!r} points to something that is not a schema")
        return target, holder

    def _find(self, fragment: str, resource: Any) -> tuple[Any, Any]:
        if fragment and fragment[0] != "/":
            return self.index.anchors.get((id(resource), fragment), MISSING), resource
        value, draft = resource, self.draft_at(resource)
        for step in fragment.split("/")[1:]:
            value = child_at(value, step)
            if isinstance(value, dict) and identifier_of(value, draft):
                resource = value
        return value, resource

    def enter(self, resource: Any, bound: tuple) -> tuple:
        """The dynamic anchors in scope inside `resource`. The outermost of each name wins."""
        names = {name for name, _ in bound}
        own = self.index.dynamic.get(id(resource), ())
        spend(2 * (len(bound) + len(own)))
        return bound + tuple((name, resource) for name in own if name not in names)

    def rebind(self, reference: str, target: Any, holder: Any, bound: tuple) -> tuple[Any, Any]:
        """Where a dynamic reference goes, given where a plain one would."""
        name = unquote(reference.partition("#")[2])
        if self.index.dynamic.get(id(holder), {}).get(name) is target:
            for bound_name, resource in bound:
                if bound_name == name:
                    return self.index.dynamic[id(resource)][name], resource
        return target, holder


def unescaped(step: str) -> str:
    return step.replace("~1", "/").replace("~0", "~")


def child_at(value: Any, step: str) -> Any:
    """Where one step of a JSON pointer leads, or `MISSING`."""
    if isinstance(value, dict):
        return value.get(unescaped(step), MISSING)
    is_index = isinstance(value, list) and step.isascii() and step.isdigit() and len(step) < 10
    return value[int(step)] if is_index and int(step) < len(value) else MISSING


def joined(base: str, address: str) -> str:
    """An address, made relative to what `base` is relative to."""
    spend(150 + len(base) + len(address))
    if ":" not in base + address and not address.startswith("//"):  # `urljoin` drops a leading ..
        return posixpath.normpath(posixpath.join(posixpath.dirname(base), address))
    try:
        return urljoin(base, address)
    except ValueError:
        return address


def _may_define(text: str, uri: str) -> bool:
    """Whether some identifier in the JSON ends as `uri` does. Parsing would cost more."""
    spend(5 + len(text) // 64)
    ending = uri.rpartition("/")[2]
    if not ending.isascii():  # it may be escaped
        return True
    return ending in text and any(ending in name for name in _IDENTIFIER.findall(text))


def _metaschema(uri: str) -> Any:
    """The document at an address of json-schema.org, under either scheme, or None."""
    from jsonschema_specifications import REGISTRY  # slow to import, and seldom needed

    names = (f"{scheme}:{uri.partition(':')[2]}" for scheme in ("http", "https"))
    return next((REGISTRY.contents(name) for name in names if name in REGISTRY), None)
