"""Finds what a reference points to, inside one document. Nothing is ever fetched."""

from functools import cached_property
from typing import Any
from urllib.parse import unquote, urljoin

from handrail.errors import GrammarError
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
_MISSING = object()


def draft_of(document: Any) -> int:
    """The draft that a document names, or 0."""
    name = document.get("$schema") if isinstance(document, dict) else None
    if isinstance(name, str):
        for mark, draft in (("-04", 4), ("-07", 7), ("-06", 6), ("-03", 4), ("/2019-", 2019)):
            if f"draft{mark}" in name:
                return draft
        if "draft/2020-" in name:
            return 2020
    return 0


class Index:
    """The identifiers and anchors of a document.

    Those under an unknown keyword, such as OpenAPI's `components`, count only where no real
    subschema has the same name.
    """

    def __init__(self, document: Any, references: "References") -> None:
        self.resources: dict[str, Any] = {"": document}
        self.bases: dict[int, str] = {id(document): ""}
        self.anchors: dict[tuple[int, str], Any] = {}
        self.dynamic: dict[int, dict[str, Any]] = {}
        pending = [(document, document, "")]
        unknown: list[tuple[Any, Any, str]] = []
        while pending or unknown:
            value, resource, base = (pending or unknown).pop()
            spend(5)
            if isinstance(value, list):
                pending += [(item, resource, base) for item in value]
            elif isinstance(value, dict):
                spend(15 + 2 * len(value))
                if references.is_resource(value):
                    resource = value
                    base = _joined(base, value[references.id_keyword].partition("#")[0])
                    self.bases[id(value)] = base
                    self.resources.setdefault(base, value)
                self._add_anchors(value, resource)
                for keyword, child in value.items():
                    if keyword in MAP_KEYWORDS and isinstance(child, dict):
                        pending += [(item, resource, base) for item in child.values()]
                    elif keyword in SCHEMA_KEYWORDS:
                        pending.append((child, resource, base))
                    elif keyword not in DATA_KEYWORDS and isinstance(child, dict | list):
                        unknown.append((child, resource, base))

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


class References:
    """Resolves the references of one document. It is indexed only if one of them needs that."""

    def __init__(self, document: Any, draft: int) -> None:
        self.document = document
        self.draft = draft
        self.id_keyword = "id" if draft == 4 else "$id"

    @cached_property
    def index(self) -> Index:
        return Index(self.document, self)

    def is_resource(self, schema: dict[str, Any]) -> bool:
        """Whether the references inside `schema` are relative to it."""
        name = schema.get(self.id_keyword)
        if not isinstance(name, str) or name[:1] in ("", "#"):
            return False
        return schema is self.document or not (0 < self.draft <= 7 and "$ref" in schema)

    def resolve(self, reference: str, resource: Any) -> tuple[Any, Any]:
        """The schema that `reference` means inside `resource`, and the resource that holds it."""
        spend(30 + len(reference))
        address, _, fragment = reference.partition("#")
        fragment = unquote(fragment)
        if address:
            base = self.index.bases.get(id(resource), "")
            resource = self.index.resources.get(_joined(base, address))
            if resource is None:
                raise GrammarError(
                    f"{reference[:200]!r} is outside this schema, and is not fetched"
                )
        target, holder = self._find(fragment, resource)
        if target is _MISSING and not address:
            # Many schemas give each part an identifier, and still mean the document by "#".
            target, holder = self._find(fragment, self.document)
        if target is _MISSING:
            raise GrammarError(f"{reference[:200]!r} points to nothing")
        if not isinstance(target, dict | bool):
            raise GrammarError(f"{reference[:200]!r} points to something that is not a schema")
        return target, holder

    def _find(self, fragment: str, resource: Any) -> tuple[Any, Any]:
        if fragment and fragment[0] != "/":
            return self.index.anchors.get((id(resource), fragment), _MISSING), resource
        value = resource
        for step in fragment.split("/")[1:]:
            if isinstance(value, dict):
                value = value.get(step.replace("~1", "/").replace("~0", "~"), _MISSING)
            elif isinstance(value, list) and step.isascii() and step.isdigit() and len(step) < 10:
                value = value[int(step)] if int(step) < len(value) else _MISSING
            else:
                return _MISSING, resource
            if isinstance(value, dict) and self.id_keyword in value and self.is_resource(value):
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


def _joined(base: str, address: str) -> str:
    spend(150 + len(base) + len(address))
    try:
        return urljoin(base, address)
    except ValueError:
        return address
