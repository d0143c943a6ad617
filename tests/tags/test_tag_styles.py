import pytest
from tag_tools import check, compiled, record, schema

from handrail import GrammarError

STRING = {"type": "string"}
ARGUMENTS = record(
    s=STRING, n={"type": "integer", "maximum": 9}, a={"type": "array", "items": STRING}
)
M = "]<]minimax[>["
SPELLINGS = {
    "qwen_xml": '<parameter=s>\n"<&\n</parameter>\n<parameter=n>\n7\n</parameter>\n'
    '<parameter=a>["x"]</parameter>\n',
    "minimax_xml": '<parameter name="s">"<&</parameter><parameter name="n">7</parameter>'
    '<parameter name="a">["x"]</parameter>',
    "glm_xml": '«<arg_key>»s«</arg_key>»\n<arg_value>"<&</arg_value><arg_key>n</arg_key>'
    '<arg_value>7</arg_value><arg_key>a</arg_key><arg_value>["x"]</arg_value>',
    "deepseek_xml": '<«｜DSML｜»parameter name="s" string="true">"<&</«｜DSML｜»parameter>\n'
    '<｜DSML｜parameter name="n" string="false">7</｜DSML｜parameter>\n'
    '<｜DSML｜parameter name="a" string="false">["x"]</｜DSML｜parameter>',
    "kimi_k3_xml": '<|open|>argument key="s" type="string"<|sep|>"<&<|close|>argument<|sep|>'
    '<|open|>argument key="n" type="number"<|sep|>7<|close|>argument<|sep|>'
    '<|open|>argument key="a" type="array"<|sep|>["x"]<|close|>argument<|sep|>',
    "cohere_xml": '<cofl:value name="s" type="raw">"<&</cofl:value>'
    '<cofl:value name="n" type="json">7</cofl:value>'
    '<cofl:value name="a" type="list"><cofl:value type="raw">x</cofl:value></cofl:value>',
    "minimax_m3_xml": f'{M}<s>"<&{M}</s>{M}<n>7{M}</n>{M}<a>{M}<item>x{M}</item>{M}</a>',
    "gemma": '{s:«<|"|>»"<&«<|"|>», n : 7,a:[<|"|>x<|"|>]}',
    "pythonic": """(s='"<&', n=7, a=["x"])""",
}
SPELLINGS["deepseek_v4_1_xml"] = SPELLINGS["deepseek_xml"].replace("parameter", " parameter")


@pytest.mark.parametrize(("style", "text"), SPELLINGS.items())
def test_a_style_spells_and_enforces_the_schema(style, text):
    check(compiled(schema(ARGUMENTS, style=style)), [text], ["", text.replace("7", "17")])
    check(compiled(schema(ARGUMENTS, style=style, excludes=["&"])), [text.replace("&", "")], [text])
    check(compiled(schema(None, style=style)), [text], [text + text, "1x"])
    backwards = {**ARGUMENTS, "properties": dict(reversed(ARGUMENTS["properties"].items()))}
    check(compiled(schema(backwards, style=style)), [], [text])
    check(compiled(schema(backwards, style=style, any_order=True)), [text], [])


def qwen(*values):
    return [f"<parameter=k>{value}</parameter>" for value in values]


@pytest.mark.parametrize(
    ("value", "good", "bad"),
    [
        ({"enum": ["a", "\nb"]}, ["a", "\na\n", "a\n", "\n\nb"], [" a", "\nb", "\n\na"]),
        (
            {**STRING, "minLength": 2, "maxLength": 2},
            ["ab", "\nab\n", "\n\na"],
            ["\na", "a\n", "abc"],
        ),
        ({**STRING, "pattern": "^a+$"}, ["aa", "\na"], ["a\n\n", ""]),
        (STRING, ["", "</parameter"], ["</parameter>"]),
        ({"type": ["boolean", "null"]}, ["true", "\nFalse\n", "None"], ["TRUE"]),
        ({"type": "array"}, ['[true, {"a": "b"}]'], ["[True]", '["</parameter>"]', "[a]"]),
    ],
)
def test_qwen_values_hold_once_their_newlines_are_stripped(value, good, bad):
    check(compiled(schema(record(k=value), style="qwen_xml")), qwen(*good), qwen(*bad))


def test_the_announced_type_is_the_value_s_type():
    element = '<｜DSML｜parameter name="k" string="{}">{}</｜DSML｜parameter>'.format
    grammar = compiled(schema(record(k={"enum": ["x", 1]}), style="deepseek_xml"))
    good, bad = [("true", "x"), ("false", 1)], [("false", "x"), ("true", 1), ("false", '"x"')]
    check(grammar, [element(*pair) for pair in good], [element(*pair) for pair in bad])


def test_an_undeclared_key_closes_its_own_element():
    grammar = compiled(schema({}, style="minimax_m3_xml"))
    check(grammar, [f"{M}<k>{M}<j>1{M}</j>{M}</k>"], [f"{M}<k>1{M}</j>"])


@pytest.mark.parametrize(
    ("style", "frame", "string", "number", "joiner"),
    [
        ("gemma", "{{k:[{}]}}", '«<|"|>»{}<|"|>', "{}", ","),
        ("minimax_m3_xml", f"{M}<k>{{}}{M}</k>", *[f"{M}<item>{{}}{M}</item>"] * 2, ""),
        (
            "cohere_xml",
            '<cofl:value name="k" type="list">{}</cofl:value>',
            '<cofl:value type="raw">{}</cofl:value>',
            '<cofl:value type="json">{}</cofl:value>',
            "\n",
        ),
    ],
)
def test_unique_strings_and_numbers_are_free(style, frame, string, number, joiner):
    for kind, item, first, second in (("string", string, "né", "n"), ("integer", number, 987, 98)):
        array = {"type": "array", "items": {"type": kind}, "uniqueItems": True}
        good, bad = (
            frame.format(joiner.join(map(item.format, values)))
            for values in ([first, second], [first, second, first])
        )
        check(compiled(schema(record(k=array), style=style)), [good], [bad])


def test_gemma_keys_may_hold_spaces():
    spaced = {"type": "object", "propertyNames": {"pattern": "^a b+$"}, "minProperties": 1}
    check(compiled(schema(spaced, style="gemma")), ["{a b:1,a bb:2}"], ["{a b:1,a b:2}", "{}"])


def test_pythonic_strings_hold_to_their_schema_in_either_quotes():
    short = compiled(schema(record(k={**STRING, "maxLength": 2}), style="pythonic"))
    check(short, ["(k='ab')", '(k="a\\n")'], ["(k='abc')", "(k='a\")", "(k=ab)"])
    unique = compiled(schema(record(k={"type": "array", "uniqueItems": True}), style="pythonic"))
    check(unique, ['(k=["a", 1, True])'], ["(k=[\"a\", 'a'])", "(k=[true, True])"])


def test_a_markup_style_can_spell_one_bare_value():
    check(compiled(schema({"type": "string", "maxLength": 2}, style="glm_xml")), ["ab"], ["abc"])


@pytest.mark.parametrize("value", [record(k={"const": "</parameter>"}), record(**{"a>": {}})])
def test_what_a_style_cannot_spell_is_refused(value):
    with pytest.raises(GrammarError):
        compiled(schema(value, style="qwen_xml"))
