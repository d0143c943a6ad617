"""Reads the fields of one JSON object in a tag, with errors that point at the field."""

from collections.abc import Set
from typing import Any, TypeVar

from handrail.errors import GrammarError

T = TypeVar("T")
LARGEST_COUNT = 2**31 - 1
KINDS = {str: "a string", bool: "true or false", int: "an integer", list: "a list"}


def checked(value: Any, kind: type[T], where: str) -> T:
    if kind is str and isinstance(value, str) and not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            raise GrammarError("the string holds a lone surrogate", where) from None
    if type(value) is not kind:
        raise GrammarError(f"expected {KINDS.get(kind, 'an object')}", where)
    return value


def non_empty(value: Any, where: str) -> str:
    if not checked(value, str, where):
        raise GrammarError("the string is empty", where)
    return value


class Fields:
    """A field that is null counts as missing."""

    __slots__ = ("values", "where")

    def __init__(self, values: Any, where: str) -> None:
        self.values: dict[str, Any] = checked(values, dict, where)
        self.where = where

    def at(self, name: str) -> str:
        return f"{self.where}/{name}"

    def has(self, name: str) -> bool:
        return self.values.get(name) is not None

    def require(self, name: str) -> Any:
        value = self.values.get(name)
        if value is None:
            raise GrammarError(f"`{name}` is required", self.at(name))
        return value

    def get(self, name: str, kind: type[T], default: T | None = None) -> T:
        if default is not None and self.values.get(name) is None:
            return default
        return checked(self.require(name), kind, self.at(name))

    def flag(self, name: str) -> bool:
        return self.get(name, bool, False)

    def count(self, name: str, least: int = 0, default: int | None = None) -> int:
        value = self.get(name, int, default)
        if self.has(name) and not least <= value <= LARGEST_COUNT:
            raise GrammarError(f"`{name}` must be from {least} to {LARGEST_COUNT}", self.at(name))
        return value

    def entries(self, name: str, required: bool = True) -> list[tuple[Any, str]]:
        """A list's items, each with its pointer. A required list may not be empty."""
        items, where = self.get(name, list, None if required else []), self.at(name)
        if required and not items:
            raise GrammarError(f"`{name}` is empty", where)
        return [(item, f"{where}/{index}") for index, item in enumerate(items)]

    def strings(self, name: str, required: bool = False) -> list[str]:
        return [non_empty(*entry) for entry in self.entries(name, required)]

    def unknown(self, known: Set[str]) -> list[str]:
        if self.values.keys() <= known:
            return []
        return [name for name in self.values if name not in known and self.has(name)]
