"""Long random programs in the languages of `examples/`."""

from pathlib import Path

from vocabularies import encoding_of
from workloads import Case, Writer

EXAMPLES = Path(__file__).parents[1] / "examples"
TOKENS = 2100


def _name(writer: Writer) -> str:
    return f"{writer.word()}_{writer.word()}"  # never a keyword


def _sum(writer: Writer, depth: int, function: str = "") -> str:
    def operand() -> str:
        roll = writer.random()
        if depth and roll < 0.25:
            head = writer.choice(["", function or _name(writer)])
            return f"{head}({_sum(writer, depth - 1, function)})"
        return _name(writer) if roll < 0.7 else f"{writer.uniform(0, 99):.{writer.randint(0, 2)}f}"

    rest = (f" {writer.choice('+-*/')} {operand()}" for _ in range(writer.randint(0, 2)))
    return operand() + "".join(rest)


def _select(writer: Writer, depth: int = 1) -> str:
    results = (f"{_sum(writer, 1, 'SUM')} AS {_name(writer)}" for _ in range(writer.randint(1, 3)))
    tests = [
        f"{_name(writer)} >= {_sum(writer, 1, 'MAX')}",
        f"{_name(writer)} LIKE '%{writer.prose(3)}%'",
        f"{_name(writer)} IS NOT NULL",
        f"{_name(writer)} IN ({_select(writer, depth - 1) if depth else '1, 2'})",
    ]
    return (
        f"SELECT {', '.join(results)}\nFROM {_name(writer)}\n"
        f"WHERE {' AND '.join(writer.sample(tests, 2))}\nORDER BY {_name(writer)} DESC LIMIT 20"
    )


def _statement(writer: Writer, depth: int = 2) -> str:
    name, value = _name(writer), _sum(writer, 2)
    if depth and writer.random() < 0.4:
        body = "\n".join(_statement(writer, depth - 1) for _ in range(writer.randint(1, 3)))
        head = writer.choice([f"fn {name}(a, b)", f"if {name} <= {value}", f"for {name} in [1, 2]"])
        return head + f" {{\n{body}".replace("\n", "\n  ") + "\n}"
    return writer.choice(
        [
            f"let {name} = {value};",
            f"# {writer.prose(7)}\nreturn {value};",
            f'{name}.push("{writer.prose(4)}", {value});',
        ]
    )


# How to write one part, what joins the parts, and what ends the text.
LANGUAGES = {
    "arithmetic": (lambda writer: _sum(writer, 3), " + ", ""),
    "sql": (_select, "\nUNION ALL\n", ";"),
    "language": (_statement, "\n", ""),
}


def example_grammars() -> list[Path]:
    return [EXAMPLES / name / f"grammar.{kind}" for name in LANGUAGES for kind in ("ebnf", "lark")]


def example(writer: Writer, path: Path) -> Case:
    part, joiner, end = LANGUAGES[path.parent.name]
    texts = []
    for _ in range(3):
        text = part(writer)
        while len(encoding_of().encode_ordinary(text)) < TOKENS:
            text += joiner + part(writer)
        texts.append(text + end)
    return Case(path.suffix[1:], path.read_text("utf-8"), texts)
