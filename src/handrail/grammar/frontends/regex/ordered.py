"""The parts of a pattern that a language forgets: the order of alternatives, and laziness."""

from handrail.grammar.frontends.regex.assertions import Node, Part


class Alternatives(Node):
    """`parts`, each tried before the next."""

    def __init__(self, parts: list[Part]) -> None:
        self.parts = parts


class Repetition(Node):
    """From `low` to `high` of `body`: as many as will do or, if `lazy`, as few."""

    def __init__(self, body: Part, low: int, high: int, lazy: bool) -> None:
        self.body, self.low, self.high, self.lazy = body, low, high, lazy
