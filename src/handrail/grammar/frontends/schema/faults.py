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
    *("enum", "const", "$ref", "properties", "prefixItems", "items"),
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


def placed(error: GrammarError, document: Any, where: str) -> GrammarError:
    """The error as users see it, with a JSON pointer. `where` points to the document."""
    source = getattr(error, "source", None)
    path = _path_to(source, document)
    if not isinstance(error, WorkLimitError):
        return GrammarError(error.reason, _pointer(where, [*path, *getattr(error, "path", ())]))
    for keyword in COSTLY_KEYWORDS:
        if isinstance(source, dict) and keyword in source:
            reason = f"`{keyword}` is too complex here: {error.reason}"
            return WorkLimitError(reason, _pointer(where, [*path, keyword]))
    return WorkLimitError(error.reason, _pointer(where, path))


def _pointer(where: str, path: list[str | int]) -> str:
    steps = (str(step).replace("~", "~0").replace("/", "~1") for step in path)
    pointer = where + "".join(f"/{step}" for step in steps)
    return pointer.encode(errors="backslashreplace").decode() or "the root"


def _path_to(target: Any, document: Any) -> list[str | int]:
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
    return []
