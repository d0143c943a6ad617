"""Valid inputs that between them use each feature of each language."""

from pathlib import Path

from handrail.grammar.frontends.tags.styles import STYLES

EXAMPLES = Path(__file__).parents[1] / "examples"
INTEGER, STRING = {"type": "integer"}, {"type": "string"}
RECORD = {
    "type": "object",
    "properties": {"a": STRING, "b": INTEGER, "c": {"type": "array", "items": {"enum": [1, "x"]}}},
    "required": ["a"],
}

SCHEMAS = [
    RECORD,
    {"type": ["string", "null"], "minLength": 2, "maxLength": 5, "pattern": "^a+b?"},
    {"anyOf": [{"type": "string", "format": name} for name in ("date", "ipv4", "email", "uuid")]},
    {"type": "number", "minimum": -2.5, "exclusiveMaximum": 100, "multipleOf": 0.5},
    {"type": "integer", "exclusiveMinimum": 0, "maximum": 7, "not": {"multipleOf": 3}},
    {"enum": [None, True, 1.5, "é", [1], {"a": {}}], "not": {"const": True}},
    {"type": "array", "prefixItems": [INTEGER, STRING], "items": False, "minItems": 1},
    {"type": "array", "items": {"enum": [1, 2, "a"]}, "uniqueItems": True, "maxItems": 3},
    {"type": "array", "items": RECORD, "uniqueItems": True, "minItems": 2},
    {"type": "array", "contains": {"const": 1}, "minContains": 2, "maxContains": 3},
    {"patternProperties": {"^a": INTEGER, "b$": {"minimum": 3}}, "additionalProperties": False},
    {"propertyNames": {"pattern": "^[ab]$"}, "minProperties": 2, "maxProperties": 3},
    {"dependentRequired": {"a": ["b"]}, "dependentSchemas": {"b": RECORD}, "required": ["b"]},
    {"allOf": [RECORD, {"properties": {"d": True}}], "unevaluatedProperties": False},
    {"anyOf": [{"prefixItems": [INTEGER]}, {"contains": STRING}], "unevaluatedItems": False},
    {"oneOf": [INTEGER, {"minimum": 2}, RECORD]},
    {"if": {"properties": {"a": {"const": "x"}}}, "then": {"required": ["b"]}, "else": RECORD},
    {"type": "object", "properties": {"next": {"$ref": "#"}, "a": {"$ref": "#/properties/next"}}},
    {
        "$defs": {"t": {"$anchor": "t", "type": "array", "items": {"$ref": "#t"}}},
        "$ref": "#/$defs/t",
    },
    {"$id": "urn:tree", "$dynamicAnchor": "n", "type": "array", "items": {"$dynamicRef": "#n"}},
    {
        "$schema": "http://json-schema.org/draft-04/schema#",
        "items": [{"minimum": 1, "exclusiveMinimum": True}],
        "additionalItems": STRING,
        "dependencies": {"a": ["b"]},
    },
]

PATTERNS = [
    r"[A-Z][a-z]{1,20}( [A-Z][a-z]+)*",
    r"^(?:\d{1,3}\.){3}\d{1,3}$",
    r"(?i)straße|[^\W\d_]+?\s*",
    r"\p{L}\P{Lu}[\p{Script=Greek}\u00e9-\u0100]\x41\u{1F600}",
    r"(?=.*\d)(?!.*aa)[a-c\d]{4,8}",
    r"(?<year>\d{4})-(?P<month>0[1-9]|1[0-2])\b",
    r"(?sx) a . b  # note",
    r"[[:alpha:]&&[^aeiou]]+[\]\-^]\t\cA",
    r"(a|ab|)*(a*)*.{0,300}$|^x",
]

EBNF = [
    'root ::= root "+" root | "(" root ")" | [0-9]+  # ambiguous\n',
    'root ::= a{2,5} [^a-z\\n]? .\na ::= "" | b "\\u00e9"\nb ::= a "\\x41"* (= "z")\n',
    'root ::= Token(97) ExcludeToken(98) Regex("a+b") Substring("a", "b", "c")\n',
    'root ::= TagDispatch(("<a>", a), ("aa", root), loop_after_dispatch=true, excludes=("x"))\n'
    'a[capture="c", max_tokens=3] ::= [a-z]* "."\n',
    'root ::= TokenTagDispatch((97, a), excludes=(98))\na[lazy, max_chars=9] ::= [a-c]* "c"\n',
    *(path.read_text("utf-8") for path in sorted(EXAMPLES.glob("*/*.ebnf"))),
]

LARK = [
    'start: start "+" start | "(" start ")" | INT\n%import common.INT\n%ignore /[ \\t]+/\n',
    'start: a~2..4 ["x"] B{1,3}\n?a: "a".."f" -> alias\n  | "é"i\nB: /[a-z]+/ & ~/.*ab.*/\n',
    "start: text <|call|> args <[97-99]> <[^97]>\ntext[capture, max_tokens=4]: /.*/\n"
    'args: %json {"type": "array", "items": {"type": "integer"}}\n',
    'start: a b c\na[lazy]: /.*/ "!"\nb[stop="x"]: /[a-z]*/\nc[suffix="."]: /\\w*/\n',
    '%llguidance {}\nstart: A n\nA: %regex {"substring_words": "a b c"}\n'
    'n: %lark {\nstart: "n"+\n}\n',
    'start: p::0x0\np::_: "" %if is_ones([0:2])\n | "a" p::set_bit(0) %if bit_clear(0)\n'
    ' | "b" p::set_bit(1) %if bit_clear(1)\n',
    *(path.read_text("utf-8") for path in sorted(EXAMPLES.glob("*/*.lark"))),
]


def _tag(begin, content, end):
    return {"type": "tag", "begin": begin, "content": content, "end": end}


TEXT = {"type": "any_text", "excludes": ["aa"], "max_tokens": 9, "max_chars": 20}
CONST, TOKEN = {"type": "const_string", "value": "a<|end|>"}, {"type": "token", "token": "<|call|>"}
CALL = _tag("<f=a>", {"type": "json_schema", "json_schema": RECORD}, ["</f>", "<|end|>"])
FLAGS = {"at_least_one": True, "stop_after_first": False}
FORMATS = [
    {"type": "triggered_tags", "triggers": ["<f"], "tags": [CALL], "excludes": ["b"], **FLAGS},
    {"type": "tags_with_separator", "tags": [CALL, _tag("", TEXT, "!")], "separator": ",", **FLAGS},
    {
        "type": "token_triggered_tags",
        "trigger_tokens": ["<|call|>"],
        "tags": [_tag(TOKEN, TEXT, TOKEN)],
    },
    {"type": "dispatch", "rules": [["aa", CONST], ["ab", TEXT]], "loop": False},
    {"type": "token_dispatch", "rules": [[97, CONST]], "exclude_tokens": ["b"], "loop": True},
    {"type": "sequence", "elements": [TEXT, {"type": "any_tokens", "max_tokens": 3}, CONST]},
    {"type": "or", "elements": [CALL, {"type": "exclude_token", "exclude_tokens": [1]}, TOKEN]},
    {"type": "repeat", "min": 1, "max": 3, "content": {"type": "optional", "content": CONST}},
    {"type": "star", "content": {"type": "plus", "content": {"type": "regex", "pattern": "a*b?"}}},
    {"type": "grammar", "grammar": EBNF[0], "syntax": "ebnf"},
    {"type": "grammar", "grammar": LARK[0], "syntax": "lark"},
    *(
        {"type": "json_schema", "json_schema": value, "style": style, "any_order": False}
        | ({"excludes": ["ab"], "max_whitespace_cnt": 2} if index % 2 else {})
        for index, style in enumerate(STYLES)
        for value in ({"type": "object", "properties": {"k": SCHEMAS[index]}}, SCHEMAS[index + 6])
    ),
]
TAGS = [
    {"structures": [{"begin": "<f=a>", "schema": RECORD, "end": "</f>"}], "triggers": ["<f="]},
    *({"type": "structural_tag", "format": format} for format in FORMATS),
]

STREAM_PIECES = [
    '<think>a</think>\n{"a": [1e999, "\\ud800\\u00e9\\"", {"b": null}]}',
    "NaN True -0 \t",
]
