"""A family is found from the call that a template renders, and reads the replies of its models."""

import json

import pytest
from chat_models import PING, QUESTION, SAVE, Model, call, model, parse_every_way, tokenizer_for
from transformers.models.llama4.processing_llama4 import chat_template as llama4_template

from handrail import Constraint
from handrail.chat import ReplyFormat

M = "]<]minimax[>["
OBJECT = '{"name": "NAME", "arguments": {"KEY": "VALUE"}}'
K3_CLOSE = "<|close|>response<|sep|><|close|>message<|sep|>"
# How each family's template spells one call. The trl package has none of these templates.
CALLS = {
    "minimax-m3": f'{M}<tool_call>\n{M}<invoke name="NAME">{M}<KEY>VALUE{M}</KEY>{M}</invoke>\n'
    f"{M}</tool_call>",
    "apriel": f"<tool_calls>[{OBJECT}]</tool_calls>",
    "granite": f"<|tool_call|>[{OBJECT}]",
    "phi4_mini": f"<|tool_call|>[{OBJECT}]<|/tool_call|>",
    "seed_oss": "<seed:tool_call>\n<function=NAME>\n<parameter=KEY>VALUE</parameter>\n</function>\n"
    "</seed:tool_call>",
    "command_r": '<|START_ACTION|>[\n    {"tool_call_id": "0", "tool_name": "NAME", '
    '"parameters": {"KEY": "VALUE"}}\n]<|END_ACTION|>',
    "kimi_k3": '<|close|>response<|sep|><|open|>tools<|sep|><|open|>call tool="NAME" index="1"'
    '<|sep|><|open|>argument key="KEY" type="string"<|sep|>VALUE<|close|>argument<|sep|>'
    "<|close|>call<|sep|><|close|>tools<|sep|><|close|>message<|sep|>",
    "llama4_pythonic": '[NAME(KEY="VALUE")]',
}
UNKNOWN = [
    '<tool_call>{"tool": "NAME", "arguments": {"KEY": "VALUE"}}</tool_call>',
    '<run>{"name": "NAME", "parameters": {"KEY": "VALUE"}}</run>',
    '<run>[NAME(KEY="VALUE")]</run>',
]


def rendering(form, opening=""):
    """A model whose template writes calls in that form, and has the signs of `hermes`."""
    filled = "{{ %s.replace('NAME', f.name).replace('KEY', k).replace('VALUE', v) }}"
    text = (
        "{# <tool_call> #}{{ tools | tojson }}{% for m in messages %}<|im_start|>{{ m.role }}\n"
        "{{ m.content }}{% for c in m.tool_calls %}{% set f = c.function %}"
        "{% for k, v in f.arguments.items() %}" + filled % json.dumps(form) + "{% endfor %}"
        "{% endfor %}<|im_end|>{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n" + opening + "{% endif %}"
    )
    return Model(tokenizer_for(text))


@pytest.mark.parametrize(("family", "form"), CALLS.items())
def test_the_family_is_the_one_that_reads_the_template_s_call(family, form):
    its = rendering(form)
    assert its.chat.family.name == family
    text = form.replace("NAME", "save").replace("KEY", "text").replace("VALUE", "a b")
    turn = its.chat.prepare(QUESTION, [SAVE, PING])
    assert its.accepts(turn, text) and not its.accepts(turn, text.replace("save", "sane"))
    assert parse_every_way(turn, text) == ("", "", [("save", '{"text": "a b"}')], "tool_calls")


@pytest.mark.parametrize("form", UNKNOWN)
def test_a_call_that_no_family_reads_is_replaced_by_a_format_that_the_prompt_teaches(form):
    its = rendering(form)
    assert its.chat.family.name == "generic"
    assert '<tool_call>\n{"name": ' in its.prompt(its.chat.prepare(QUESTION, [SAVE]))


@pytest.mark.parametrize(
    ("name", "family", "reasoning"),
    [
        ("laguna", "glm45", "glm45"),
        ("smollm3", "hermes", "qwen3"),
        ("lfm2", "lfm2", None),
        ("olmo3_think", "generic", "qwen3"),
        ("gemma3", "generic", None),
        ("phi4", "generic", None),
        ("phi4_mini", "phi4_mini", None),
        ("phi4_mini_reasoning", "phi4_mini", "phi4"),
    ],
)
def test_real_templates_that_signs_or_calls_alone_would_miss(name, family, reasoning):
    chat = model(name).chat
    assert (chat.family.name, chat.reasoning and chat.reasoning.name) == (family, reasoning)


def test_phi4_mini_is_given_its_tools_in_the_system_message():
    phi = model("phi4_mini")
    made = {"role": "assistant", "tool_calls": [call("save.ping", {})]}
    turn = phi.chat.prepare([*QUESTION, made, {"role": "tool", "content": "Pong."}], [PING])
    assert phi.prompt(turn) == (
        f"<|system|><|tool|>{json.dumps([PING['function']])}<|/tool|><|end|><|user|>Go on.<|end|>"
        '<|assistant|><|tool_call|>[{"name": "save.ping", "arguments": {}}]<|/tool_call|><|end|>'
        "<|tool|>Pong.<|end|><|assistant|>"
    )


def test_llama4_s_own_template():
    llama = Model(tokenizer_for(llama4_template))
    assert llama.chat.family.name == "llama4"
    turn = llama.chat.prepare(QUESTION, [PING])
    pings = '{"name": "save.ping", "parameters": {}}'
    for form in ("{}", "<|python_start|>{}<|python_end|>", "<|python_start|><|python_end|>{}"):
        assert llama.accepts(turn, form.format(pings))
        assert parse_every_way(turn, form.format(pings))[1:3] == ("", [("save.ping", "{}")])


@pytest.mark.parametrize("between", ["", "\n", "\n\n"])
def test_templates_of_one_family_differ_in_the_lines_between_calls(between):
    form = ReplyFormat("qwen3_coder", [PING])
    text = between.join(["<tool_call>\n<function=save.ping>\n</function>\n</tool_call>"] * 2)
    assert model("qwen3").accepts(form, text) and len(parse_every_way(form, text)[2]) == 2


@pytest.mark.parametrize(
    ("family", "block", "thought", "before", "after"),
    [
        ("kimi_k3", "open", "Hm", "Hm<|close|>think<|sep|><|open|>response<|sep|>", K3_CLOSE),
        ("kimi_k3", "closed", "", "", K3_CLOSE),
        ("minimax-m3", "optional", "Hm", "<mm:think>Hm</mm:think>", ""),
        ("minimax-m3", "optional", "", "</mm:think>", ""),
        ("seed_oss", "optional", "Hm", "<seed:think>Hm</seed:think>\n", ""),
        ("gemma4", "optional", "Hm", "<|channel>thought\nHm\n<channel|>", ""),
        ("apriel", "open", "Hm", "Hm\n[BEGIN FINAL RESPONSE]\n", ""),
        ("command_r", "closed", "", "<|START_RESPONSE|>", "<|END_RESPONSE|>"),
        ("command_r", "open", "Hm", "Hm<|END_THINKING|><|START_RESPONSE|>", "<|END_RESPONSE|>"),
    ],
)
@pytest.mark.parametrize("tools", [None, [PING]], ids=["alone", "beside-tools"])
@pytest.mark.parametrize("response", [None, Constraint.json_schema({})], ids=["free", "json"])
def test_neither_reasoning_nor_a_frame_is_content(
    family, block, thought, before, after, tools, response
):
    form = ReplyFormat(family, tools, response=response, reasoning=family, block=block)
    text = f"{before}[1]{after}"
    assert form.constraint is None or model("qwen3").accepts(form, text)
    assert response is None or not model("qwen3").accepts(form, f"{before}[1{after}")
    assert parse_every_way(form, text) == (thought, "[1]", [], "stop")


@pytest.mark.parametrize(
    ("family", "opening", "thinking", "ending"),
    [
        ("minimax-m3", "{# <mm:think> #}", False, "assistant\n</mm:think>"),
        (
            "kimi_k3",
            "<|open|>{{ 'think' if thinking else 'response' }}<|sep|>",
            True,
            "think<|sep|>",
        ),
    ],
)
def test_thinking_is_switched_in_the_model_s_own_way(family, opening, thinking, ending):
    its = rendering(CALLS[family], opening.replace("if thinking", "if thinking is not false"))
    turn = its.chat.prepare(QUESTION, thinking=thinking)
    assert its.prompt(turn).endswith(ending) and turn.parser().in_reasoning == thinking


@pytest.mark.parametrize(
    ("family", "text", "arguments"),
    [
        (
            "lfm2",
            "<|tool_call_start|>[f(a='it\\'s \"\n', b=['x', True, {\"k\":None}])]<|tool_call_end|>",
            {"a": "it's \"\n", "b": ["x", True, {"k": None}]},
        ),
        (
            "olmo3",
            '<function_calls>f(a="),\\u00e9", b=-1.5)</function_calls>',
            {"a": "),é", "b": -1.5},
        ),
        (
            "gemma4",
            '<|tool_call>call:f{b:[{},{k:None}],a:<|"|>},"<|"|>}<tool_call|><|tool_response>',
            {"a": '},"', "b": [{}, {"k": None}]},
        ),
        (
            "minimax-m3",
            f'{M}<tool_call>\n{M}<invoke name="f">{M}<a>1{M}</a>{M}<b>{M}<item>{M}<k>1{M}</k>'
            f'{M}</item>{M}<item>"x"{M}</item>{M}</b>{M}<c>{M}</c>{M}</invoke>\n{M}</tool_call>',
            {"a": "1", "b": [{"k": 1}, '"x"'], "c": []},
        ),
    ],
)
def test_other_notations_become_json(family, text, arguments):
    properties = {"a": {"type": "string"}, "b": {}, "c": {"type": "array"}}
    tool = {"function": {"name": "f", "parameters": {"properties": properties}}}
    form = ReplyFormat(family, [tool])
    assert model("qwen3").accepts(form, text)
    _, content, ((_, written),), reason = parse_every_way(form, text)
    assert (content, json.loads(written), reason) == ("", arguments, "tool_calls")
