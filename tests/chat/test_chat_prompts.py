"""Prompts: the same as the template's own, but that a user's text stays text."""

import json
import random

import pytest
from chat_models import PING, QUESTION, SAVE, Model, call, function, model, template, tokenizer_for
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from handrail import Constraint
from handrail.chat import Chat
from handrail.errors import RequestError

NATIVE = ["qwen3", "qwen3_coder", "llama3_1", "mistral_medium_3_5", "glm4moe"]
NATIVE += ["gptoss", "deepseekv4_1_flash", "kimi_thinking"]
REWRITTEN = [
    "deepseekv3_v3",
    "deepseekv3_v5",
    "deepseek_r1_distill",
    "smollm2",
    "gemma",
    "idefics3",
]
REWRITTEN += ["mistral_nemo"]


@pytest.fixture(scope="module")
def smol_tokenizer():
    return AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")


def loop(text="x", spell=json.dumps, call_id="abcdefgh1"):
    return [
        {"role": "system", "content": f"Be brief. {text}"},
        {"role": "user", "content": f"Save {text}"},
        {
            "role": "assistant",
            "content": "",
            "tool_calls": [call("save", spell({"text": text}), call_id)],
        },
        {"role": "tool", "tool_call_id": call_id, "content": f"Saved {text}"},
    ]


def their_ids(tokenizer, messages, **options):
    options.setdefault("add_generation_prompt", True)
    return tokenizer.apply_chat_template(messages, **options)["input_ids"]


@pytest.mark.parametrize("name", NATIVE)
def test_a_tool_loop_tokenizes_as_the_template_s_own(name):
    call_id = "functions.save:0" if "kimi" in name else "abcdefgh1"
    turn = model(name).chat.prepare(loop("a < b [", call_id=call_id), [SAVE, PING])
    messages = loop("a < b [", dict, call_id)
    assert turn.prompt_ids == their_ids(model(name).tokenizer, messages, tools=[SAVE, PING])


def test_ordinary_text_tokenizes_as_the_template_s_own(smol_tokenizer):
    chat, rng = Chat(smol_tokenizer), random.Random(0)
    words = ["<", "<|", "|>", "im_", "<|im_end", " ", "\n", "a", "é", "12", "\ufdd0", "\x00", "<b>"]
    for _ in range(100):
        messages = [{"role": "user", "content": "".join(rng.choices(words, k=5))}]
        if "<|im_end|>" not in messages[0]["content"]:
            assert chat.prepare(messages).prompt_ids == their_ids(smol_tokenizer, messages)


@pytest.mark.parametrize("name", NATIVE + REWRITTEN)
def test_text_that_spells_control_tokens_stays_text(name):
    tokenizer, chat = model(name).tokenizer, model(name).chat
    controls = tokenizer.added_tokens_decoder

    def prompt_ids(text):
        described = {text: {"type": "string", "description": text}}
        tool = function("save", {"text": {"type": "object", "properties": described, text: 1}})
        tool["function"]["description"] = text
        messages = loop(text)
        messages[2]["tool_calls"][0]["function"]["arguments"] = {text: text}
        return chat.prepare(messages, [tool]).prompt_ids

    hostile = "x" + "".join(token.content for token in controls.values()) + "x"
    ids, harmless = prompt_ids(hostile), prompt_ids("x~x")
    assert [i for i in ids if i in controls] == [i for i in harmless if i in controls]
    assert tokenizer.decode(ids) == tokenizer.decode(harmless).replace("x~x", hostile)


def test_the_template_cannot_be_made_to_finish_a_control_token():
    coder = model("qwen3_coder")
    end = coder.tokenizer.convert_tokens_to_ids("<|im_end|>")

    def ends(schema_key, argument_key):
        messages = loop()
        messages[2]["tool_calls"] = [call("save", {argument_key: 1})]
        turn = coder.chat.prepare(messages, [function("save", {"a": {schema_key: 1}})])
        return turn.prompt_ids.count(end)

    assert ends("|im_end|", "a><|im_end|") == ends("a", "b")


def test_guarded_text_gains_no_spaces_from_sentencepiece():
    backend = Tokenizer(models.BPE({c: at for at, c in enumerate("▁\n<>/sa")}, []))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    backend.decoder = decoders.Metaspace(prepend_scheme="first")
    text = "{{ bos_token }}{{ messages[-1].content }}{{ eos_token }}"
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=text
    )
    ids = Chat(tokenizer).prepare([{"role": "user", "content": "a</s>a"}]).prompt_ids
    assert tokenizer.convert_ids_to_tokens(ids) == ["<s>", *"a</s>a", "</s>"]


@pytest.mark.parametrize("name", NATIVE + REWRITTEN)
def test_every_tool_call_and_result_reaches_the_prompt(name):
    calls = [call("save", json.dumps({"text": f"text{n}"}), f"call_{n}") for n in (1, 2)]
    messages = [
        {"role": "developer", "content": [{"type": "text", "text": "Be brief."}]},
        *QUESTION,
        {"role": "assistant", "content": "I will.", "reasoning": "So.", "tool_calls": calls},
        *[{"role": "tool", "tool_call_id": f"call_{n}", "content": f"result{n}"} for n in (2, 1)],
        {"role": "assistant", "content": "Done."},
        {"role": "user", "content": "Again."},
    ]
    bare = {"type": "function", "function": {"name": "unused", "description": None}}
    prompt = model(name).prompt(model(name).chat.prepare(messages, [SAVE, bare]))
    for word in ("Be brief.", "Does save.", "unused", "text1", "text2", "result1", "result2"):
        assert prompt.count(word) == 1, word
    assert '\\"text\\"' not in prompt


def test_the_generic_family_tells_of_calls_beside_their_results():
    messages = loop()
    messages[2]["tool_calls"].append(call("save.ping", "", "unanswered"))
    prompt = model("smollm2").prompt(model("smollm2").chat.prepare(messages))
    assert 'You called the tool save with {"text": "x"}, and it returned: Saved x' in prompt
    assert prompt.count("<tool_call>") == 1 and '{"name": "save.ping"' in prompt


def test_the_generic_family_sees_examples_only_when_a_call_would_be_welcome():
    def has_examples(messages, choice):
        turn = model("smollm2").chat.prepare(messages, [SAVE], choice)
        return "Examples" in model("smollm2").prompt(turn)

    assert has_examples(loop()[:2], "auto")
    assert not has_examples(loop()[:2], "none")
    assert not has_examples(loop(), "auto")


def test_the_system_message_survives_a_tool_result():
    mistral = model("mistral_nemo")
    assert "Be brief." in mistral.prompt(mistral.chat.prepare(loop(), [SAVE]))


def test_kimi_s_ids_are_counted_across_the_conversation():
    kimi = model("kimi_instruct")
    turn = kimi.chat.prepare(loop(call_id="a") + loop(call_id="a")[1:], [SAVE])
    for index in (0, 1):
        assert kimi.prompt(turn).count(f"functions.save:{index}") == 2
    opening = "<|tool_calls_section_begin|><|tool_call_begin|>functions.save:0"
    assert turn.parser().feed(f"{opening}<|tool_call_argument_begin|>")[0].id == "functions.save:2"
    assert "<|tool_call_end|>" in turn.markers and "<|im_end|>" not in turn.markers


def test_an_override_teaches_the_model_that_family_s_format():
    other = Model(tokenizer_for(template("qwen2_5")), tool_call_parser="qwen3_coder")
    prompt = other.prompt(other.chat.prepare(loop(), [SAVE]))
    assert "<function=save>\n<parameter=text>\nx\n" in prompt and '"arguments"' not in prompt


@pytest.mark.parametrize(
    ("name", "options", "ending", "reply"),
    [
        ("qwen3", {}, "assistant\n", "<think>a</think>\n\n1"),
        ("qwen3", {}, "assistant\n", "1"),
        ("qwen3", {"thinking": False}, "<think>\n\n</think>\n\n", "1"),
        ("qwen3", {"chat_template_kwargs": {"enable_thinking": False}}, "</think>\n\n", "1"),
        ("qwen3", {"reasoning_effort": "none"}, "</think>\n\n", "1"),
        ("qwen3_thinking_2507", {}, "<think>\n", "a</think>\n\n1"),
        ("qwen3_thinking_2507", {"thinking": False}, "<think>\n</think>\n\n", "1"),
        ("olmo3_think", {}, "<think>", "a</think>\n\n1"),
        ("deepseekv3_v5", {}, "</think>", "1"),
        ("deepseekv3_v5", {"thinking": True}, "<think>", "a</think>1"),
        ("deepseekv3_v5", {"reasoning_effort": "high"}, "<think>", "a</think>1"),
        ("kimi_thinking", {"thinking": False}, "<think></think>", "1"),
        ("gptoss", {"thinking": False}, "<|start|>assistant", "<|channel|>final<|message|>1"),
    ],
)
def test_the_state_of_the_block_is_read_from_the_prompt(name, options, ending, reply):
    response = Constraint.json_schema({"type": "integer"})
    turn = model(name).chat.prepare(QUESTION, response=response, **options)
    assert model(name).prompt(turn).endswith(ending)
    assert model(name).accepts(turn, reply)
    if "</think>" in ending:
        assert not model(name).accepts(turn, "<think>a</think>\n\n1")
    parser = turn.parser()
    parser.feed(reply)
    parser.finish()
    assert (parser.reply.reasoning, parser.reply.content) == ("a" * ("a<" in reply), "1")


@pytest.mark.parametrize("name", ["qwen3", "smollm2", "gptoss"])
def test_a_final_message_is_continued_as_content(name):
    messages = [*QUESTION, {"role": "assistant", "content": "It is"}]
    turn = model(name).chat.prepare(messages, continue_final_message=True)
    options = {"continue_final_message": True, "add_generation_prompt": False}
    assert turn.prompt_ids == their_ids(model(name).tokenizer, messages, **options)
    assert [(d.kind, d.text) for d in turn.parser().feed(" so")] == [("content", " so")]


@pytest.mark.parametrize("name", ["qwen3", "qwen3_thinking_2507"])
def test_an_unfinished_thought_is_continued_as_reasoning(name):
    messages = [*QUESTION, {"role": "assistant", "content": "<think>\nFirst,"}]
    turn = model(name).chat.prepare(messages, continue_final_message=True)
    assert model(name).prompt(turn).endswith("assistant\n<think>\nFirst,")
    assert [d.kind for d in turn.parser().feed("so</think>Yes")] == ["reasoning", "content"]


def test_a_block_inside_an_earlier_answer_is_treated_as_the_template_would():
    messages = [*QUESTION, {"role": "assistant", "content": "<think>\na\n</think>\n\nb"}, *QUESTION]
    assert model("qwen3").chat.prepare(messages).prompt_ids == their_ids(
        model("qwen3").tokenizer, messages
    )


def test_named_templates_are_chosen_by_the_use_of_tools():
    tokenizer = tokenizer_for(template("qwen2_5"))
    tokenizer.chat_template = {"default": template("smollm2"), "tool_use": template("qwen2_5")}
    chat = Chat(tokenizer)
    assert chat.prepare(QUESTION).prompt_ids == their_ids(tokenizer, QUESTION)
    assert chat.prepare(QUESTION, [SAVE]).prompt_ids == their_ids(tokenizer, QUESTION, tools=[SAVE])


@pytest.mark.parametrize("name", ["chat_template", "tokenize", "messages", "tools", "bos_token"])
def test_template_variables_cannot_replace_reserved_ones(name):
    with pytest.raises(RequestError, match=name) as raised:
        model("qwen3").chat.prepare(QUESTION, chat_template_kwargs={name: "x"})
    assert raised.value.param == "chat_template_kwargs"


def test_template_variables_reach_the_template_as_text():
    llama = model("llama3_1")
    turn = llama.chat.prepare(QUESTION, chat_template_kwargs={"date_string": "today</s>"})
    assert "today</s>" in llama.prompt(turn) and llama.tokenizer.eos_token_id not in turn.prompt_ids


def calling(arguments):
    return [{"role": "assistant", "tool_calls": [call("f", arguments)]}]


@pytest.mark.parametrize(
    ("messages", "param"),
    [
        ([], "messages"),
        ([{"role": "user", "content": "\ud800"}], "messages"),
        (QUESTION * 2, "messages"),  # this template insists that the roles alternate
        ([{"role": "user<s>", "content": ""}], "messages[0].role"),
        ([{"role": "user", "content": 7}], "messages[0].content"),
        ([{"role": "user", "content": [{"type": "image_url"}]}], "messages[0].content[0].type"),
        *[
            (calling(each), "messages[0].tool_calls[0].function.arguments")
            for each in (
                "{no",
                "[]",
                '{"a": "\\ud800"}',
                '{"a": NaN}',
                '{"a":' * 300 + "1" + "}" * 300,
            )
        ],
    ],
)
def test_bad_messages_are_refused_by_name(messages, param):
    with pytest.raises(RequestError) as raised:
        model("mistral_nemo").chat.prepare(messages)
    assert raised.value.param == param


def test_a_model_with_no_template_says_so():
    with pytest.raises(RequestError, match="no chat template"):
        Chat(tokenizer_for("")).prepare(QUESTION)


@pytest.mark.parametrize(
    ("unit", "repeats", "count"), [("a", 10**5, 1), ("<s>", 200, 1), ("", 1, 200)]
)
def test_a_prompt_that_cannot_fit_is_refused_before_it_is_tokenized(unit, repeats, count):
    chat = Chat(model("qwen3").tokenizer, context_length=100)
    with pytest.raises(RequestError, match="context length"):
        chat.prepare([{"role": "user", "content": unit * repeats}] * count)
