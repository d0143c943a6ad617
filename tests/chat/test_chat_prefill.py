"""A prefilled assistant message and the reply that continues it must fit together."""

import json
import pickle

import pytest
from chat_models import PING, QUESTION, SAVE, call, model, parse_every_way

from handrail import Constraint
from handrail.chat import ReplyFormat
from handrail.chat.families import _families
from handrail.chat.history import write_calls
from handrail.errors import RequestError

PROPERTIES = {"city": {"type": "string"}, "cats": {"type": "integer"}}
PLACE = Constraint.json_schema({"properties": PROPERTIES, "required": ["city", "cats"]})
ANSWER = '{"city": "Quito", "cats": 3}'
SAVES = '<tool_call>\n{"name": "save", "arguments": {"text": "x"}}\n</tool_call>'


def continued(name, prefill, **options):
    messages = [*QUESTION, {"role": "assistant", "content": prefill}]
    return model(name).chat.prepare(messages, continue_final_message=True, **options)


@pytest.mark.parametrize("name", ["smollm2", "qwen3", "llama3_1", "gptoss"])
@pytest.mark.parametrize("tools", [None, [SAVE]], ids=["alone", "beside-tools"])
def test_a_response_goes_on_from_any_cut(name, tools):
    for cut in range(1, len(ANSWER) + 1):
        prefill, rest = ANSWER[:cut], ANSWER[cut:]
        turn = continued(name, prefill, response=PLACE, tools=tools)
        assert turn.prefill == prefill
        assert model(name).prompt(turn).endswith(prefill)  # Llama's template trims a message
        assert model(name).accepts(turn, rest) and not model(name).accepts(turn, ANSWER)
        assert parse_every_way(turn, rest) == ("", rest, [], "stop")


@pytest.mark.parametrize("family", _families, ids=lambda family: family.name)
@pytest.mark.parametrize("choice", ["auto", "required"])
def test_a_call_that_the_prefill_begins_is_reported_whole(family, choice):
    if family.channels:
        pytest.skip("its prompt is inside the final channel, which holds no calls")
    arguments = {"text": "a b", "size": 12}
    text = write_calls(family, [{"name": "save", "arguments": arguments}])
    for cut in range(1, len(text), 3):
        form = ReplyFormat(family, [SAVE, PING], tool_choice=choice, prefill=text[:cut])
        assert model("qwen3").accepts(form, text[cut:])
        parser = form.parser()
        deltas = parser.feed(text[cut:]) + parser.finish()
        assert {delta.kind for delta in deltas} == {"call", "arguments"}
        (made,) = parser.reply.tool_calls
        assert (parser.reply.content, json.loads(made.arguments)) == ("", arguments)


def test_a_prefilled_marker_is_the_model_s_own_token():
    qwen = model("qwen3")
    marker, end = qwen.tokenizer.convert_tokens_to_ids(["<tool_call>", "<|im_end|>"])
    turn = continued("qwen3", "<|im_end|><tool_call>", tools=[SAVE])
    assert turn.prompt_ids[-1] == marker and turn.prompt_ids[-2] != end


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_calls_may_follow_prefilled_text(choice):
    turn = continued("qwen3", "Let me see. ", tools=[SAVE], tool_choice=choice)
    assert model("qwen3").accepts(turn, SAVES)
    assert model("qwen3").accepts(turn, "Well.") == (choice == "auto")
    assert parse_every_way(turn, SAVES) == ("", "", [("save", '{"text": "x"}')], "tool_calls")
    assert parse_every_way(turn, "Well.") == ("", "Well.", [], "stop")


@pytest.mark.parametrize(
    ("prefill", "rest", "thought", "budget"),
    [
        ("<think>\nFirst, ", "so</think>", "so", None),
        ("<think>\nFirst.</thi", "nk>", "", None),
        ("<think>\nA long thought", "ab</think>", "ab", 2),
        ("<think>\nA long thought", "</think>", "", 0),
        ("<think>a</think>", "", "", None),
    ],
)
def test_the_response_follows_a_prefilled_thought(prefill, rest, thought, budget):
    turn = continued("qwen3", prefill, response=PLACE, thinking_budget=budget)
    assert model("qwen3").accepts(turn, rest + ANSWER)
    assert not model("qwen3").accepts(turn, rest + "{}")
    assert parse_every_way(turn, rest + ANSWER) == (thought, ANSWER, [], "stop")


@pytest.mark.parametrize(
    ("prefill", "options", "position"),
    [
        ('{"city": 7', {"response": PLACE}, 9),
        ('<think>é</think>\n{"town"', {"response": PLACE}, 19),
        (ANSWER + "!", {"response": PLACE}, len(ANSWER)),
        ("12é", {"response": Constraint.regex("[0-9]+")}, 2),
        ('So.<tool_call>\n{"name": "gone', {"tools": [SAVE]}, 25),
        ("<tool_call>", {"tools": [SAVE], "tool_choice": "none"}, 10),
    ],
)
def test_a_prefill_that_cannot_fit_is_refused_with_its_position(prefill, options, position):
    with pytest.raises(RequestError, match=rf"prefill.*position {position} ") as raised:
        continued("qwen3", prefill, **options).compile(model("qwen3").compiler)
    assert (raised.value.param, raised.value.status) == ("messages", 400)


def test_finished_calls_cannot_be_continued():
    final = {"role": "assistant", "content": "So", "tool_calls": [call("save", {})]}
    with pytest.raises(RequestError, match="tool_calls"):
        model("qwen3").chat.prepare([*QUESTION, final], [SAVE], continue_final_message=True)


def test_a_matcher_never_goes_back_into_the_prefill():
    qwen = model("qwen3")
    constraint = continued("qwen3", '{"city": "Quito", "cats"', response=PLACE).constraint
    grammar = pickle.loads(pickle.dumps(qwen.compiler.compile(constraint)))
    matcher = grammar.matcher()
    assert matcher.accept_text(": 1")
    matcher.reset()
    assert matcher.token_count == 0 and matcher.completion() == b":0}"
    steered = grammar.matcher(token_budget=4)
    assert steered.accept_tokens(qwen.tokenizer.encode(":7}", add_special_tokens=False))


def test_a_call_that_was_cut_off_is_read_back_as_far_as_it_goes():
    cut = {"role": "assistant", "tool_calls": [call("save", '{"code": "1", "text": "ab')]}
    qwen = model("qwen3")
    prompt = qwen.prompt(qwen.chat.prepare([*QUESTION, cut, *QUESTION], [SAVE]))
    assert '{"code": "1", "text": "ab"}' in prompt
