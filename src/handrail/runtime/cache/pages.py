"""Which pages of the KV cache are free, and which prefix each of the others holds."""

from __future__ import annotations

import bisect
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

PAGE_SIZE = 32


@dataclass(eq=False)
class Page:
    """A page, and once it is published, a node in the tree of known prefixes."""

    number: int
    users: int = 0
    tokens: tuple[int, ...] = ()
    parent: Page | None = None
    children: dict[tuple[int, ...], Page] = field(default_factory=dict)
    sorted_children: list[tuple[int, ...]] = field(default_factory=list)


class PagePool:
    """Hands out pages. A published page outlives its users until its room is needed.

    Whoever holds a page holds all those before it, and lets go from the last to the first, so
    the page that has been idle longest never has a child.
    """

    def __init__(self, count: int) -> None:
        self.count = count
        self._roots: WeakValueDictionary[Hashable, Page] = WeakValueDictionary()
        self._unused = 0  # pages from here on have never been touched, so cost no memory yet
        self._blank: list[Page] = []
        self._idle: OrderedDict[Page, None] = OrderedDict()

    @property
    def available(self) -> int:
        return self.count - self._unused + len(self._blank) + len(self._idle)

    def match(
        self, tokens: Sequence[int], limit: int, scope: Hashable
    ) -> tuple[list[Page], Page | None, int]:
        """The longest prefix of `tokens[:limit]` that has been published in `scope`.

        Returns its whole pages, a page that begins with the rest of it, and that rest's length.
        """
        pages: list[Page] = []
        node = self._root(scope)
        while True:
            start = len(pages) * PAGE_SIZE
            key = tuple(tokens[start : min(start + PAGE_SIZE, limit)])
            if len(key) < PAGE_SIZE or key not in node.children:
                break
            node = node.children[key]
            pages.append(node)
        at = bisect.bisect_left(node.sorted_children, key)
        neighbours = node.sorted_children[max(0, at - 1) : at + 1]
        shared, nearest = max(((common_prefix(key, n), n) for n in neighbours), default=(0, ()))
        return pages, node.children[nearest] if shared else None, shared

    def hold(self, page: Page) -> None:
        page.users += 1
        self._idle.pop(page, None)

    def allocate(self) -> Page:
        if self._blank:
            page = self._blank.pop()
        elif self._unused < self.count:
            page = Page(self._unused)
            self._unused += 1
        else:
            page, _ = self._idle.popitem(last=False)
            _unpublish(page)
        page.users = 1
        return page

    def publish(
        self, pages: list[Page], index: int, tokens: Sequence[int], scope: Hashable
    ) -> None:
        """Records that `pages[index]` holds `tokens`; it must not be written to again.

        If another page already holds the same prefix, that one takes its place in `pages`.
        """
        page, key = pages[index], tuple(tokens)
        parent = pages[index - 1] if index else self._root(scope)
        if (twin := parent.children.get(key)) is not None:
            self.hold(twin)
            self.release([page])
            pages[index] = twin
        else:
            page.tokens, page.parent = key, parent
            parent.children[key] = page
            at = bisect.bisect_left(parent.sorted_children, key)
            parent.sorted_children.insert(at, key)
            # A partly filled page that this one continues has nothing more to offer.
            before = parent.children[parent.sorted_children[at - 1]]
            if at and not before.users and key[: len(before.tokens)] == before.tokens:
                del self._idle[before]
                _unpublish(before)
                self._blank.append(before)

    def release(self, pages: Sequence[Page]) -> None:
        for page in reversed(pages):
            page.users -= 1
            if page.parent is None:
                self._blank.append(page)
            elif not page.users:
                self._idle[page] = None

    def _root(self, scope: Hashable) -> Page:
        """Each scope has a tree of its own, which lives as long as it has a page."""
        return self._roots.setdefault(scope, Page(-1))


def _unpublish(page: Page) -> None:
    assert page.parent is not None and not page.children
    siblings = page.parent.sorted_children
    del page.parent.children[page.tokens]
    del siblings[bisect.bisect_left(siblings, page.tokens)]
    page.parent = None


def common_prefix(first: Sequence[int], second: Sequence[int]) -> int:
    for index, (a, b) in enumerate(zip(first, second, strict=False)):
        if a != b:
            return index
    return min(len(first), len(second))


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE_SIZE)
