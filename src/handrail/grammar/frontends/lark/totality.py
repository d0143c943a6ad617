# cython: language_level=3, infer_types=True
"""What holds for every instance of a parametric rule, so that each one need not work it out."""

import cython

from handrail.grammar.frontends.lark.parameters import ALWAYS, Condition, Cube, both
from handrail.grammar.frontends.lark.proofs import Call, Guard, Prover

if not cython.compiled:
    from handrail.grammar.cfg.nodes import Choice, Loop, Named, Node, Sequence
    from handrail.grammar.meter import spend

MOST_SPLITS = 300  # in a search for a value that no alternative takes


class Option:
    """An alternative: `head`, which is not empty and needs no parameter, and then `rest`.

    If there is no such head, all of it is `rest`.
    """

    __slots__ = ("condition", "finishes", "head", "rest", "words")

    def __init__(self, node: Node, nullable: Prover) -> None:
        self.condition: Condition = ALWAYS
        while isinstance(node, Guard):
            self.condition, node = both(self.condition, node.condition), node.items[0]
        items = node.items if isinstance(node, Sequence) else [node]
        cut = 0
        while cut < len(items) and not _needs_parameter(items[cut]):
            cut += 1
        if all([nullable.holds(item, None, []) for item in items[:cut]]):
            cut = 0
        self.head, self.rest = items[:cut], items[cut:]
        self.finishes = False  # whatever the parameter
        self.words: list[bytes] = []  # that the head begins with, once it is a term


def options_of(parametric: Node, nullable: Prover) -> list[Option]:
    body: Node = parametric.items[0]
    return [Option(item, nullable) for item in (body.items if isinstance(body, Choice) else [body])]


@cython.cfunc
def _needs_parameter(node: Node) -> cython.bint:
    if node.settled or isinstance(node, Named):
        return False
    spend(2)
    return isinstance(node, (Call, Guard)) or any([_needs_parameter(i) for i in node.items])


def find_total(parametrics: dict[Node, list[Option]], productive: Prover) -> set[Node]:
    """Parametric rules of which every instance can finish. Options that always can are marked.

    For each value, such a rule has an option that calls only rules found before it, or
    itself with one more bit set.
    """
    total: set[Node] = set()
    for parametric, options in reversed(parametrics.items()):  # callees tend to be written later
        cubes: list[Cube] = []
        for option in options:
            steps: list[int] = []
            if _all_finish(option.head + option.rest, parametric, total, productive, steps):
                cube = _advancing(option.condition.cube, steps)
                cubes += [cube] if cube else []
        if _covers(cubes):
            total.add(parametric)
    for options in parametrics.values():
        for option in options:
            option.finishes = _all_finish(option.head + option.rest, None, total, productive, [])
    return total


@cython.cfunc
def _all_finish(
    nodes: list, caller: Node | None, total: set, productive: Prover, steps: list
) -> cython.bint:
    """Whether they do for any parameter, if the calls to `caller` do. Those add to `steps`."""
    node: Node
    for node in nodes:
        spend(4)
        if node.settled:
            finishes = productive.holds(node, 0, [])
        elif isinstance(node, Named):
            finishes = productive.proves(productive.key(node, 0))
        elif isinstance(node, Call):
            finishes = node.items[0] in total or node.items[0] is caller
            steps += [node.update.sets] if node.items[0] is caller else []
        elif isinstance(node, Choice):
            finishes = any([_all_finish([i], None, total, productive, []) for i in node.items])
        else:
            finishes = (isinstance(node, Loop) and node.low == 0) or (
                not isinstance(node, Guard)
                and _all_finish(node.items, caller, total, productive, steps)
            )
        if not finishes:
            return False
    return True


def _advancing(cube: Cube | None, steps: list[int]) -> Cube | None:
    """A part of `cube` in which each of `steps` sets a bit that was clear."""
    for bits in steps:
        if cube is None or not bits & ~cube[1]:
            return None
        if not bits & cube[0] & ~cube[1]:
            free = bits & ~cube[0]
            cube = (cube[0] | free & -free, cube[1])
    return cube


def _covers(cubes: list[Cube]) -> bool:
    """Whether every value is in some cube. It may say False if that is hard to tell."""
    pending = [cubes]
    for _ in range(MOST_SPLITS):
        if not pending:
            return True
        cubes = pending.pop()
        spend(2 + 2 * len(cubes))
        if not cubes:
            return False
        fixed = ones = 0  # the one value of these bits that no single-bit cube takes
        for mask, wanted in cubes:
            if mask.bit_count() == 1 and not mask & fixed:
                fixed, ones = fixed | mask, ones | (mask ^ wanted)
        if all([mask for mask, _ in cubes]):
            bit = cubes[0][0] & -cubes[0][0]
            for known, values in [(fixed, ones)] if fixed else [(bit, 0), (bit, bit)]:
                left = [(m, w) for m, w in cubes if not (w ^ values) & m & known]
                pending.append([(m & ~known, w & ~known) for m, w in left])
    return False
