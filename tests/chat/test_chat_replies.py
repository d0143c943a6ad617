"""What a reply may hold under each choice of tools, reasoning and response, and how it is read."""

import json
import pickle
import random

import pytest
from chat_models import PING, QUESTION, SAVE, function, model, parse, parse_every_way, summary

from handrail import Constraint
from handrail.chat import ReplyFormat, Tool, find_family
from handrail.chat.families import _families
from handrail.chat.history import write_calls
from handrail.errors import RequestError

SAVES = '<tool_call>\n{"name": "save", "arguments": {"text": "x"}}\n</tool_call>'
PINGS = '<tool_call>\n{"name": "save.ping", "arguments": {}}\n</tool_call>'
NAMED = {"type": "function", "function": {"name": "save"}}
SCHEMA = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
REPLIES = {"text": "Hi.", "save": SAVES, "ping": PINGS, "both": f"{SAVES}\n{PINGS}"}
REPLIES |= {"said": f"Hi.\n{SAVES}", "broken": "<tool_call>\n{}"}


def accepts(form, text):
    return model("qwen3").accepts(form, text)


def allowed(mode):
    return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": [NAMED]}}


@pytest.mark.parametrize(
    ("options", "accepted"),
    [
        ({}, "text save ping both said"),
        ({"tool_choice": "none"}, "text"),
        ({"tool_choice": "required"}, "save ping both"),
        ({"tool_choice": NAMED}, "save"),
        ({"tool_choice": allowed("auto")}, "text save said"),
        ({"tool_choice": allowed("required")}, "save"),
        ({"parallel_tool_calls": False}, "text save ping said"),
        ({"response": Constraint.choice(["Hi.", "Bye."])}, "text save ping both"),
        ({"response": Constraint.json_schema(SCHEMA)}, "save ping both"),
    ],
)
def test_tool_choice(options, accepted):
    form = ReplyFormat("hermes", [SAVE, PING], **options)
    assert [name for name, text in REPLIES.items() if accepts(form, text)] == accepted.split()
    assert pickle.loads(pickle.dumps(form.constraint)) == form.constraint


LEGACY = {"structures": [{"begin": "<a>", "schema": None, "end": "</a>"}], "triggers": ["<a"]}
CONSTANT = {"type": "structural_tag", "format": {"type": "const_string", "value": "yes"}}


@pytest.mark.parametrize(
    ("response", "good", "bad"),
    [
        (Constraint.json_schema(SCHEMA), '{"name": "<tool_call></think>"}', "{}"),
        (
            Constraint.json_schema('\ufeff{"const": 0.10000000000000000001}'),
            "0.10000000000000000001",
            "0.1",
        ),
        (Constraint.regex("\\s[a-z]+"), "\nab", "ab"),
        (Constraint.choice([" a", "b"]), " a", "a"),
        (Constraint.ebnf('root ::= "a"+'), "aa", "b"),
        (Constraint.lark('start: "a" "b"'), "ab", "a"),
        (Constraint.structural_tag({"type": "structural_tag", **LEGACY}), "x<a>1</a>", "<a>?"),
        (Constraint.structural_tag(CONSTANT), "yes", "no"),
    ],
)
def test_any_response_starts_when_the_reasoning_ends(response, good, bad):
    form = ReplyFormat("hermes", [SAVE], response=response, reasoning="qwen3", block="open")
    text = f"Well {{.\n</think>\n\n{good}"
    matcher = form.compile(model("qwen3").compiler).matcher()
    assert matcher.accept_text(text) and matcher.is_complete
    assert not accepts(form, f"Well.</think>\n\n{bad}")
    assert not accepts(form, good)
    assert parse_every_way(form, text) == ("Well {.", good, [], "stop")


def test_a_choice_that_spells_a_special_token_is_text():
    qwen = model("qwen3")
    form = ReplyFormat("hermes", [PING], response=Constraint.choice(["a b", "<s> #\n(", ""]))
    for text in ("a b", "<s> #\n(", ""):
        matcher = form.compile(qwen.compiler).matcher()
        assert not matcher.validate_tokens([qwen.tokenizer.bos_token_id])
        assert matcher.accept_text(text) and matcher.is_complete


def test_arguments_are_an_object_whatever_a_root_reference_allows():
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "$ref": "#/definitions/a"}
    schema["definitions"] = {"a": {"type": ["array", "object"]}}
    form = ReplyFormat("hermes", [Tool("save.ping", schema)])
    assert accepts(form, PINGS) and not accepts(form, PINGS.replace("{}", "[]"))


def test_the_generic_family_makes_one_call_unless_asked_for_more():
    assert not accepts(ReplyFormat("generic", [SAVE, PING]), REPLIES["both"])
    assert accepts(ReplyFormat("generic", [SAVE, PING], parallel_tool_calls=True), REPLIES["both"])


def test_without_tools_or_reasoning_nothing_is_added():
    response = Constraint.regex(".*")
    assert ReplyFormat("hermes", response=response).constraint is response
    assert ReplyFormat("hermes", reasoning="qwen3").constraint is None
    assert parse_every_way(ReplyFormat("hermes"), f" {SAVES} ") == ("", f" {SAVES} ", [], "stop")


@pytest.mark.parametrize("response", [Constraint.json_schema(SCHEMA), Constraint.regex("[^!]+")])
def test_the_model_cannot_stop_inside_a_block_that_it_opened(response):
    form = ReplyFormat("hermes", response=response, reasoning="qwen3")
    matcher = form.compile(model("qwen3").compiler).matcher()
    assert matcher.accept_text('<think>{"name": "x"}') and not matcher.is_complete
    assert matcher.accept_text('</think>\n\n{"name": "x"}') and matcher.is_complete


def test_a_response_that_cannot_pass_for_a_block_needs_none():
    form = ReplyFormat("hermes", response=Constraint.regex("[0-9]+"), reasoning="qwen3")
    assert accepts(form, "12") and accepts(form, "<think>a</think>\n\n12")


@pytest.mark.parametrize("markers", [("<think>", "</think>"), ()])
def test_a_budget_closes_the_block_even_if_its_marker_spans_tokens(markers):
    qwen = model("qwen3_thinking_2507", markers)
    turn = qwen.chat.prepare(QUESTION, thinking_budget=3)
    assert qwen.accepts(turn, "ab</think>\n\nAs long an answer as it likes.")
    assert qwen.accepts(turn, "abc</think>")
    assert not qwen.accepts(turn, "abcd</think>")
    assert not qwen.accepts(turn, "abc")


def test_kimi_may_call_before_it_closes_the_block_and_ids_count_on():
    form = ReplyFormat("kimi_k2", [PING], reasoning="kimi_k2", first_index=4)
    text = "<think>So" + write_calls(
        find_family("kimi_k2"), [{"name": "save.ping", "arguments": {}}] * 2
    )
    assert accepts(form, text)
    assert parse_every_way(form, text) == ("So", "", [("save.ping", "{}")] * 2, "tool_calls")
    ids = [call.id for call in parse(form, [text])[0].tool_calls]
    assert ids == ["functions.save.ping:4", "functions.save.ping:5"]


def test_gpt_oss_may_speak_before_a_call():
    form = ReplyFormat("gpt-oss", [PING])
    text = (
        "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant"
        "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant"
        "<|channel|>commentary to=functions.save.ping <|constrain|>json<|message|>{}"
    )
    assert accepts(form, text + "<|call|>")
    for ending in ("", "<|call|>"):
        assert parse_every_way(form, text + ending) == (
            "Hm",
            "Wait.",
            [("save.ping", "{}")],
            "tool_calls",
        )
    final = '<|channel|>final<|message|>"<|end|>"<|return|>'
    assert parse_every_way(form, final) == ("", '"<|end|>"', [], "stop")


def test_llama_calls_only_at_the_start_or_after_its_marker():
    form = ReplyFormat("llama3", [PING])
    pings = '{"name": "save.ping", "parameters": {}}'
    assert not accepts(form, '{"name": "Ada"}') and not accepts(form, '{ "type":"function"')
    for text, content, count in [
        (f"{pings}; {pings}", "", 2),
        (f"Sure.<|python_tag|>{pings}", "Sure.", 1),
        ('<|python_tag|>{"type": "function", ' + pings[1:], "", 1),
        (f"Write {pings}", f"Write {pings}", 0),
    ]:
        assert accepts(form, text)
        assert parse_every_way(form, text)[1:3] == (content, [("save.ping", "{}")] * count)


@pytest.mark.parametrize(
    ("family", "response", "text"),
    [
        ("llama3", Constraint.json_schema({}), '{"name": "save", "parameters": {"text": 1}}'),
        ("hermes", Constraint.regex("[^!]*"), SAVES.replace('"x"', "1")),
        ("hermes", Constraint.regex("[^!]*"), SAVES + " and so on"),
    ],
)
def test_a_response_that_looks_like_an_invalid_call_is_content(family, response, text):
    form = ReplyFormat(family, [SAVE], response=response)
    assert parse_every_way(form, text) == ("", text, [], "stop")


@pytest.mark.parametrize("family", _families, ids=lambda family: family.name)
def test_a_cut_call_is_never_reported_as_whole(family):
    form = ReplyFormat(family, [SAVE], tool_choice="required")
    count = 1 if family.separator is None else 2
    arguments = {"text": 'a"}', "tags": [1], "size": 12}
    text = write_calls(family, [{"name": "save", "arguments": arguments}] * count)
    for end in range(len(text)):
        _, content, calls, reason = summary(form, [text[:end]])
        assert not calls or reason != "stop"
        assert reason != "tool_calls" or all(json.loads(each) == arguments for _, each in calls)
        # No markup leaks, but for a first marker that was never finished.
        assert not content or any(t.startswith(content) for t in family.triggers + family.leading)
    parser = form.parser()
    parser.feed(text)
    assert parser.finish_reason("length") == "length"


@pytest.mark.parametrize("family", _families, ids=lambda family: family.name)
def test_long_strings_stream_with_nothing_piling_up(family):
    optional = function("save", {"text": {"type": ["string", "null"]}})
    text = write_calls(family, [{"name": "save", "arguments": {"text": "the < \n" * 100}}])
    parser, streamed = ReplyFormat(family, [optional]).parser(), 0
    for char in text[: len(text) - 200]:
        streamed += sum(len(delta.text) for delta in parser.feed(char))
        assert len(parser._scanner.text) < 100
    assert streamed > 400


@pytest.mark.parametrize("family", _families, ids=lambda family: family.name)
def test_any_jumble_of_markers_parses_the_same_however_it_is_split(family):
    rng = random.Random(family.name)
    texts = [
        t.replace("$name", "save").replace("$index", "0").replace("$key", "text")
        for t in family.texts()
    ]
    texts += ["<think>", "</think>", "{", "}", '"', "\\", " ", "\n", "a", "1", "["]
    form = ReplyFormat(family, [SAVE], reasoning=family.reasoning or "qwen3")
    for _ in range(60):
        text = "".join(rng.choices(texts, k=rng.randrange(12)))
        assert summary(form, [text]) == summary(form, text), text


@pytest.mark.parametrize(
    ("schema", "written", "value"),
    [
        ({"type": "string"}, "42", "42"),
        ({"type": "string"}, "\n[1]\n", "\n[1]\n"),
        ({"type": ["string", "null"]}, "None", None),
        ({"type": ["string", "null"]}, "nullable", "nullable"),
        ({"anyOf": [{"type": "string"}, {"type": "integer", "minimum": 30}]}, "3", "3"),
        ({"anyOf": [{"type": "string"}, {"type": "integer", "minimum": 30}]}, "30", 30),
        ({}, "-Infinity", "-Infinity"),
        ({"type": "array"}, '["</parameter>"]', ["</parameter>"]),
    ],
)
def test_the_schema_says_what_type_a_raw_value_is(schema, written, value):
    form = ReplyFormat("qwen3_coder", [function("f", {"a": schema})])
    element = f"<parameter=a>\n{written}\n</parameter>"
    text = f"<tool_call>\n<function=f>\n{element}\n</function>\n</tool_call>"
    assert json.loads(parse_every_way(form, text)[2][0][1]) == {"a": value}


def custom(syntax, definition):
    form = {"type": "grammar", "grammar": {"syntax": syntax, "definition": definition}}
    return {"type": "custom", "custom": {"name": "run", "format": form}}


@pytest.mark.parametrize(
    ("options", "param", "words"),
    [
        (
            {"tools": [PING, function("f", {"a": {"$ref": "#/gone"}})]},
            "tools[1].function.parameters",
            "'f'.*/properties/a",
        ),
        (
            {"tools": [function("f", {"a": {"pattern": "(a)\\1"}})]},
            "tools[0].function.parameters",
            "'f'.*pattern",
        ),
        (
            {"tools": [PING, function("f", {"a": False}, ["a"])]},
            "tools[1].function.parameters",
            "'f'",
        ),
        ({"tools": [function("f", {}, type="array")]}, "tools[0].function.parameters", "'f'.*type"),
        ({"tools": [function("f", {"a>b": {}})]}, "tools[0].function.parameters", "a>b"),
        ({"tools": [custom("lark", "start: gone")]}, "tools[0].custom.format", "'run'.*gone"),
        ({"tools": [custom("peg", "")]}, "tools[0].custom.format.syntax", "lark"),
        ({"tools": [function('a"b', {})]}, "tools[0]", "name"),
        ({"tools": [PING, PING]}, "tools[1]", "two tools"),
        ({"tools": [{"type": "web_search"}]}, "tools[0].type", "function"),
        ({"tools": [{"type": "function", "function": {}}]}, "tools[0].function.name", "string"),
        ({"tools": [PING], "tool_choice": NAMED}, "tool_choice", "'save'"),
        ({"tools": [PING], "tool_choice": "any"}, "tool_choice", "required"),
        ({"tool_choice": "required"}, "tool_choice", "no tool"),
        ({"tools": [PING], "response": Constraint.regex("(")}, "response_format", "position"),
        (
            {"tools": [PING], "response": Constraint.json_schema('{}, "a": 1')},
            "response_format",
            "JSON",
        ),
        ({"thinking_budget": -2}, "thinking_budget", "at least"),
    ],
)
def test_refusals_name_the_field(options, param, words):
    if param.endswith("parameters"):
        options = {**options, "tool_choice": "required"}
    with pytest.raises(RequestError, match=words) as raised:
        ReplyFormat("qwen3_coder", **options).compile(model("qwen3").compiler)
    assert raised.value.param == param


def test_under_auto_a_tool_that_cannot_be_used_is_left_out():
    unusable = [function("f", {"a": False}, ["a"]), function("g", {}, type="array")]
    form = ReplyFormat("hermes", [PING, *unusable])
    notes = form.left_out(form.compile(model("qwen3").compiler))
    assert list(notes) == ["f", "g"] and "`type`" in notes["g"]
    assert accepts(form, PINGS) and not accepts(form, PINGS.replace("save.ping", "g"))
