"""Each family's description, against the model's own template and against XGrammar's tags."""

import json

import pytest
import xgrammar
from chat_models import PING, QUESTION, SAVE, STOPS, call, model, parse_every_way, template
from xgrammar.testing import _is_grammar_accept_string

from handrail.chat import Family, ReplyFormat, families, find_family, find_reasoning, register
from handrail.chat.history import write_calls
from handrail.errors import RequestError

TEXT = 'a "b" \\ }] </tool_call><|tool_call_end|>[TOOL_CALLS]</think>\n```\né😀 '
ARGUMENTS = {"text": TEXT, "code": "42", "tags": ["x}", 7], "force": True, "size": None}

# The template, its family and reasoning format, and what it keeps of a message that has calls.
TEMPLATES = [
    ("kimi_instruct", "kimi_k2", None, "content"),
    ("kimi_thinking", "kimi_k2", "kimi_k2", "reasoning content"),
    ("qwen2_5", "hermes", None, "content"),
    ("qwen3", "hermes", "qwen3", "reasoning content"),
    ("qwen3_thinking_2507", "hermes", "qwen3", "reasoning content"),
    ("qwen3_coder", "qwen3_coder", None, "content"),
    ("qwen3_5_think", "qwen3_coder", "qwen3", "reasoning content"),
    ("nemotron_3_nano", "qwen3_coder", "qwen3", "reasoning content"),
    ("llama3_1", "llama3", None, ""),
    ("llama3_2", "llama3", None, ""),
    ("mistral_7b_v0_3", "mistral_v3", None, ""),
    ("mistral_nemo", "mistral_v3", None, ""),
    ("mistral_medium_3_5", "mistral", "mistral", "reasoning content"),
    ("deepseekv3_v2", "deepseekv3", "qwen3", "content"),
    ("deepseekv3_v4", "deepseekv3", None, "content"),
    ("deepseekv3_v5", "deepseekv31", "deepseek-v3", "content"),
    ("deepseekv3_v6", "deepseekv31", "deepseek-v3", "content"),
    ("deepseekv4_1_flash", "deepseekv41", "deepseek-v3", "reasoning content"),
    ("glm4moe", "glm45", "glm45", "reasoning content"),
    ("glm4_7", "glm47", "deepseek-v3", "reasoning content"),
    ("glm5_3", "glm47", "deepseek-v3", "reasoning content"),
    ("gptoss", "gpt-oss", "gpt-oss", "reasoning"),
    ("gemma4", "gemma4", "gemma4", ""),
    ("gemma4_v5", "gemma4", "gemma4", "reasoning"),
    ("lfm2_2_5_v3", "lfm2", "qwen3", "reasoning content"),
    ("lfm2_v2", "lfm2", None, "content"),
    ("olmo3_instruct", "olmo3", None, "content"),
]


def reply_text(name, message):
    """What the template alone writes for the assistant's message, after the prompt."""
    tokenizer = model(name).tokenizer
    prompt = tokenizer.apply_chat_template(
        QUESTION, tools=[SAVE, PING], tokenize=False, add_generation_prompt=True
    )
    whole = tokenizer.apply_chat_template([*QUESTION, message], tools=[SAVE, PING], tokenize=False)
    assert whole.startswith(prompt)
    text = whole[len(prompt) :]
    for stop in {*STOPS, "<turn|>"} - {"<|call|>"}:
        text = text.removesuffix(stop).removesuffix(stop + "\n")
    return text


@pytest.mark.parametrize(("name", "family", "reasoning", "keeps"), TEMPLATES)
def test_the_template_s_calls_are_accepted_and_parsed_back(name, family, reasoning, keeps):
    chat = model(name).chat
    assert (chat.family.name, chat.reasoning and chat.reasoning.name) == (family, reasoning)
    wanted = [("save", ARGUMENTS), ("save.ping", {})][
        : 1 if chat.family.one_call_per_message else 2
    ]
    if family == "kimi_k2":
        ids = [f"functions.{tool}:{at}" for at, (tool, _) in enumerate(wanted)]
    else:
        ids = ["abcdefgh1", "abcdefgh2"]
    spell = json.dumps if family in ("deepseekv3", "deepseekv31") else dict
    thought = "Hm, so." if "reasoning" in keeps else ""
    content = "I will." if "content" in keeps else ""
    message = {"role": "assistant", "content": content}
    message["tool_calls"] = [call(n, spell(a), i) for (n, a), i in zip(wanted, ids, strict=False)]
    if thought:
        message["reasoning_content"] = thought
    text = reply_text(name, message)
    turn = chat.prepare(QUESTION, [SAVE, PING])

    matcher = turn.compile(model(name).compiler).matcher()
    assert matcher.accept_text(text) and matcher.is_complete
    parsed = parse_every_way(turn, text)
    assert (parsed[0], parsed[1].strip(), parsed[3]) == (thought, content, "tool_calls")
    assert [(tool, json.loads(arguments)) for tool, arguments in parsed[2]] == wanted

    # With its markers as tokens, a sound call is accepted and a wrong name or type is not.
    plain = [call("save", spell({"text": "x", "force": True}), ids[0])]
    text = reply_text(name, {**message, "tool_calls": plain})
    assert model(name).accepts(turn, text)
    assert not model(name).accepts(turn, text.replace("save", "sane"))
    assert not model(name).accepts(turn, text.replace("force", "tags"))


@pytest.mark.parametrize(("name", "family", "reasoning", "keeps"), TEMPLATES)
def test_the_template_s_plain_answer_is_accepted_and_parsed_back(name, family, reasoning, keeps):
    thought = "Hm, so." if "reasoning" in keeps else ""
    message = {"role": "assistant", "content": "It is <b>done</b> [ok]."}
    text = reply_text(name, {**message, "reasoning_content": thought} if thought else message)
    turn = model(name).chat.prepare(QUESTION, [SAVE, PING])
    assert model(name).accepts(turn, text)
    parsed = parse_every_way(turn, text)
    assert (parsed[0], parsed[1].strip(), *parsed[2:]) == (thought, message["content"], [], "stop")


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("kimi_k2", "kimi"),
        ("deepseekv32", "deepseek_v3_2"),
        ("deepseekv4", "deepseek_v4"),
        ("minimax-m2", "minimax"),
        ("gpt-oss", "harmony"),
        ("minimax-m3", "minimax_m3"),
        ("kimi_k3", "kimi_k3"),
    ],
)
def test_calls_agree_with_xgrammar_s_built_in_tags(ours, theirs):
    family = find_family(ours)
    wanted = [{"name": "save", "arguments": {"text": "a\nb", "code": "1", "force": False}}] * 2
    wanted = wanted[: 1 if family.separator is None else 2]
    text = write_calls(family, wanted)
    tag = xgrammar.get_model_structural_tag(theirs, tools=[SAVE], reasoning="disabled")
    lead = "\n</think>\n\n\n\n" if theirs == "minimax" else ""  # its tag closes an empty block
    assert _is_grammar_accept_string(xgrammar.Grammar.from_structural_tag(tag), lead + text)
    form = ReplyFormat(ours, [SAVE], tool_choice="required")
    assert model("qwen3").accepts(form, text)
    calls = parse_every_way(form, text)[2]
    assert [{"name": name, "arguments": json.loads(each)} for name, each in calls] == wanted


@pytest.mark.parametrize("name", ["smollm2", "gemma3", "llama3", "phi4", "mistral_v2"])
def test_other_templates_get_the_generic_family(name):
    assert find_family(template=template(name)).name == "generic"


def test_detection_ignores_line_endings():
    assert find_family(template=template("glm4moe").replace("\n", "\r\n")).name == "glm45"


def test_a_shared_name_is_settled_by_the_template():
    assert find_family("mistral", template("mistral_nemo")).name == "mistral_v3"
    assert find_family("mistral", template("mistral_medium_3_5")).name == "mistral"
    assert find_family("glm", template("glm4_7")).name == "glm47"


def test_unknown_names_list_the_known_ones():
    with pytest.raises(RequestError, match=r"tool_call_parser.*kimi_k2"):
        find_family("kimi_k9")
    with pytest.raises(RequestError, match=r"reasoning_parser.*deepseek-r1"):
        find_reasoning("r2")


def test_a_registered_family_gets_detection_a_grammar_and_a_parser(monkeypatch):
    monkeypatch.setattr(families, "_families", list(families._families))
    register(Family(("mine",), ("@run",), ("@run",), heads=("@run $name(",), tails=(");",)))
    assert find_family(template="Write @run to call.").name == "mine"
    form = ReplyFormat("mine", [SAVE])
    text = 'So: @run save({"text": ");"});'
    assert model("qwen3").accepts(form, text)
    assert not model("qwen3").accepts(form, "So: @run away")
    assert parse_every_way(form, text) == ("", "So:", [("save", '{"text": ");"}')], "tool_calls")


def test_a_family_whose_calls_escape_its_triggers_is_refused():
    with pytest.raises(ValueError, match="triggers"):
        Family(("bad",), (), ("<a>",), heads=("<b>$name",))
