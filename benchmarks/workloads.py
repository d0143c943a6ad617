"""Seeded random constraints, each with texts that satisfy it."""

import json
import random
from collections.abc import Callable
from functools import cache
from textwrap import dedent
from typing import Any, NamedTuple

from vocabularies import encoding_of, text_tokens


class Case(NamedTuple):
    kind: str
    source: str
    texts: list[str]


@cache
def _lexicon() -> tuple[list[str], list[str]]:
    """English words, and words in other scripts."""
    pieces = [token.decode(errors="replace") for token in text_tokens(encoding_of())]
    words = [piece[1:] for piece in pieces if piece[0] == " " and piece[1:].isalpha()]
    english = [word for word in words if word.isascii() and word.islower() and len(word) > 3]
    return english[:12_000], [word for word in words if not word.isascii()]


class Writer(random.Random):
    def word(self) -> str:
        return self.choice(_lexicon()[0])

    def names(self, count: int, joiner: str = "_") -> list[str]:
        names: dict[str, None] = {}
        while len(names) < count:
            names[joiner.join(self.word() for _ in range(self.randint(1, 3)))] = None
        return list(names)

    def prose(self, words: int, foreign: float = 0.05) -> str:
        return " ".join(self.choice(_lexicon()[self.random() < foreign]) for _ in range(words))

    def field(self, depth: int) -> tuple[dict[str, Any], Any]:
        """A schema and one instance of it."""
        options, top = self.names(4), self.choice([10, 100, 365, 1000, self.randint(2, 10**6)])
        text = self.prose(self.randint(1, 8))
        fields = [
            *[({"type": "string"}, text)] * 4,
            ({"type": "string", "maxLength": 200 + top % 900}, text),
            ({"type": "string", "format": "date"}, f"{self.randint(1900, 2100)}-03-14"),
            ({"type": "string", "enum": options}, self.choice(options)),
            ({"type": "integer"}, top),
            ({"type": "integer", "minimum": 1, "maximum": top}, self.randint(1, top)),
            ({"type": "number"}, round(self.uniform(-90, 90), 3)),
            ({"type": "boolean"}, self.random() < 0.5),
            ({"type": "array", "items": {"type": "string"}}, options),
        ]
        if depth and self.random() < 0.1:
            return self.record(self.randint(2, 4), depth - 1)
        schema, value = self.choice(fields)
        return {**schema, "description": self.prose(6, 0)}, value

    def record(self, size: int, depth: int = 1) -> tuple[dict[str, Any], dict[str, Any]]:
        fields = {name: self.field(depth) for name in self.names(size)}
        required = [name for name in fields if self.random() < 0.6]
        schema = {
            "type": "object",
            "properties": {name: field[0] for name, field in fields.items()},
            "required": required,
            "additionalProperties": False,
        }
        present = [name for name in fields if name in required or self.random() < 0.7]
        return schema, {name: fields[name][1] for name in present}


def dump(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def everyday_schema(writer: Writer) -> Case:
    schema, value = writer.record(writer.randint(4, 14))
    return Case("json_schema", dump(schema), [dump(value)])


def any_order(writer: Writer, size: int) -> Case:
    schema, value = writer.record(size)
    shuffled = dict(writer.sample(list(value.items()), len(value)))
    return Case("any_order", dump(schema), [dump(shuffled)])


def enum(writer: Writer, size: int) -> Case:
    options = writer.names(size, " ")
    schema = {"type": "string", "enum": options}
    return Case("json_schema", dump(schema), list(map(dump, writer.sample(options, 10))))


def choice(writer: Writer, size: int) -> Case:
    options = writer.names(size, " ")
    return Case("choice", dump(options), writer.sample(options, 10))


def repeated_choice(writer: Writer, size: int) -> Case:
    options = writer.names(size, " ")
    source = f'root ::= (option "\\n")+\noption ::= {" | ".join(map(dump, options))}'
    return Case("ebnf", source, ["".join(f"{o}\n" for o in writer.choices(options, k=1000))])


def tools(writer: Writer, size: int, calls: int = 2, own_triggers: bool = False) -> Case:
    records = {name: writer.record(writer.randint(1, 6)) for name in writer.names(size)}
    structures = [
        {"begin": f"<function={name}>", "schema": schema, "end": "</function>"}
        for name, (schema, _) in records.items()
    ]
    text = "".join(
        f"{writer.prose(15)}. <function={name}>{dump(records[name][1])}</function>\n"
        for name in writer.choices(list(records), k=calls)
    )
    triggers = [tag["begin"] for tag in structures] if own_triggers else ["<function="]
    tag = {"type": "structural_tag", "structures": structures, "triggers": triggers}
    return Case("structural_tag", dump(tag), [text])


def permutation(writer: Writer, size: int) -> Case:
    """Each of some lines once, in any order, as a parametric rule."""
    lines = [f"{name}\n" for name in writer.names(size, " ")]
    options = [
        f"{dump(line)} rest::set_bit({i}) %if bit_clear({i})" for i, line in enumerate(lines)
    ]
    body = "\n  | ".join([f'"" %if is_ones([0:{size}])', *options])
    return Case("lark", f"start: rest::0\nrest::_: {body}", ["".join(writer.sample(lines, size))])


def thought_and_record(writer: Writer) -> Case:
    """Free text up to a marker, and then JSON of a schema."""
    marker, (schema, value) = f"</{writer.word()}>", writer.record(writer.randint(4, 10))
    source = f'start: thought record\nthought[lazy]: /(.|\\n)*/ "{marker}"\nrecord: %json '
    return Case("lark", source + dump(schema), [writer.prose(60) + marker + dump(value)])


def any_json(writer: Writer) -> Case:
    """JSON as a grammar, under a key of its own."""
    key, value = writer.word(), writer.record(writer.randint(4, 14))[1]
    source = rf"""
        root ::= "{{" ws "\"{key}\":" ws value "}}"
        value ::= (object | array | string | number | "true" | "false" | "null") ws
        object ::= "{{" ws (member ("," ws member)*)? "}}"
        member ::= string ":" ws value
        array ::= "[" ws (value ("," ws value)*)? "]"
        string ::= "\"" ([^"\\\x00-\x1f] | "\\" (["\\/bfnrt] | "u" [0-9a-fA-F]{{4}}))* "\""
        number ::= "-"? ("0" | [1-9] [0-9]*) ("." [0-9]+)? ([eE] [-+]? [0-9]+)?
        ws ::= [ \t\n]{{0,{writer.randint(8, 40)}}}
    """
    return Case("ebnf", dedent(source), [dump({key: value})])


def _regex(writer: Writer, options: list[tuple[str, Callable[[], str]]]) -> Case:
    (pattern, write), label = writer.choice(options), writer.word()
    return Case("regex", f"{label}: {pattern}", [f"{label}: {write()}"])


def short_regex(writer: Writer) -> Case:
    word, number, digits = writer.word, writer.randint, writer.randint(3, 9)
    return _regex(
        writer,
        [
            (rf"[a-z0-9._]+@[a-z]+\.(com|org|{word()})", lambda: f"{word()}.{word()}@{word()}.org"),
            (
                rf"\+[0-9]{{1,3}} [0-9]{{{digits}}}",
                lambda: f"+44 {number(10**9, 10**10)}"[: 4 + digits],
            ),
            (
                rf"([0-9a-f]{{2}}:){{{digits}}}[0-9a-f]{{2}}",
                lambda: writer.randbytes(digits + 1).hex(":"),
            ),
            (
                rf"https://[a-z]+\.com(/[a-z]+){{1,{digits}}}",
                lambda: f"https://{word()}.com/{word()}",
            ),
        ],
    )


def wide_regex(writer: Writer) -> Case:
    banned = "".join(writer.sample("<>|#@=;%$!", 3))
    letters = "a-zA-Z\u00aa-\ud7ff"
    return _regex(
        writer,
        [
            (rf"[^{banned}\n]+\.", lambda: writer.prose(60, 0.3) + "."),
            (rf"([{letters}]+[ {banned}])+", lambda: _narrow(writer.prose(60, 0.3)) + " "),
            (
                rf"(\[[^\]{banned}]*\] )+",
                lambda: "".join(f"[{writer.prose(9)}] " for _ in range(6)),
            ),
        ],
    )


def _narrow(text: str) -> str:
    return "".join(char if char <= "\ud7ff" else "x" for char in text)


def counted_regex(writer: Writer) -> Case:
    most = writer.randint(500, 3000)
    return _regex(
        writer,
        [
            (rf"[^\n]{{20,{most}}}", lambda: writer.prose(100)[: most - 3]),
            (rf"[a-z ]{{{most}}}", lambda: writer.prose(most // 4, 0)[:most]),
            (rf"([a-z]{{1,30}} ){{5,{most // 5}}}", lambda: writer.prose(100, 0) + " "),
        ],
    )
