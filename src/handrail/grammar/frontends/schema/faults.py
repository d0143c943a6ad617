"""Errors that know the schema object they are about, and the JSON pointer of such an object.

Pointers are found only once there is an error, so reading a good schema builds none.
"""

from typing import Any

from handrail.errors import GrammarError, WorkLimitError

# Where work runs out, the first of these that the schema object has takes the blame.
COSTLY_KEYWORDS = (
    *("oneOf", "not", "if", "unevaluatedProperties", "unevaluatedItems", "dependentSchemas"),
    *("dependencies", "allOf", "anyOf", "dependentRequired", "contains", "uniqueItems"),
    *("patternProperties", "propertyNames", "minProperties", "pattern", "format", "multipleOf"),
    *("x-quote", "enum", "const", "$ref", "properties", "prefixItems", "items"),
)


class SchemaError(GrammarError):
    """A fault at `path` below the schema object `source`."""

    def __init__(self, reason: str, source: Any = None, *path: str | int) -> None:
        super().__init__(reason)
        self.source = source
        self.path = path


class TooComplexError(WorkLimitError):
    """The schema object `source` needs more work than a limit allows."""

    def __init__(self, reason: str, source: Any = None) -> None:
        super().__init__(reason)
        self.source = source


def blame(error: GrammarError, source: Any) -> GrammarError:
    """The error, tied to `source` unless it is already tied to a schema object."""
    if getattr(error, "source", None) is not None:
        return error
    if isinstance(error, WorkLimitError):
        return TooComplexError(error.reason, source)
    return SchemaError(error.reason, source)


def placed(error: GrammarError, documents: dict[str, Any], where: str) -> GrammarError:
    """The error as users see it, with a JSON pointer. `documents` are by their own pointers."""
    source = getattr(error, "source", None)
    places = ((start, _path_to(source, document)) for start, document in documents.items())
    where, path = next(((start, path) for start, path in places if path is not None), (where, []))
    if not isinstance(error, WorkLimitError):
        return GrammarError(error.reason, _pointer(where, [*path, *getattr(error, "path", ())]))
    for keyword in COSTLY_KEYWORDS:
        if isinstance(source, dict) and keyword in source:
            reason = f"`{keyword}` is too complex here: {error.reason}"
            return WorkLimitError(reason, _pointer(where, [*path, keyword]))
    return WorkLimitError(error.reason, _pointer(where, path))


def escaped(key: str) -> str:
    """A key as a step of a JSON pointer."""
    return key.replace("~", "~0").replace("/", "~1")


def _pointer(where: str, path: list[str | int]) -> str:
    pointer = where + "".join(f"/{escaped(str(step))}" for step in path)
    return pointer.encode(errors="backslashreplace").decode() or "the root"


def _path_to(target: Any, document: Any) -> list[str | int] | None:
    pending: list[tuple[Any, Any]] = [(document, None)] if target is not None else []
    while pending:
        value, trail = pending.pop()
        if value is target:
            path = []
            while trail:
                step, trail = trail
                path.append(step)
            return path[::-1]
        if isinstance(value, dict | list):
            children = value.items() if isinstance(value, dict) else enumerate(value)
            pending += [(child, (step, trail)) for step, child in children]
    return None
