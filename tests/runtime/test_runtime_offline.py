"""`handrail.LLM` and `handrail generate`."""

import json
from typing import Literal

import pydantic
import pytest
from tiny_models import reference
from tiny_models import tiny_fixture as tiny_fixture

import handrail
from handrail.cli import main
from handrail.llm import OutputError


class Ticket(pydantic.BaseModel):
    city: Literal["London", "Porto"]
    urgent: bool


class Impossible(Ticket):
    @pydantic.model_validator(mode="after")
    def refuse(self):
        raise ValueError("never right")


@pytest.fixture(scope="module")
def llm(tiny):
    return handrail.LLM(tiny[0], kv_cache_bytes=1 << 22, max_running=3)


def test_outputs_are_parsed(llm):
    assert isinstance(llm.generate("Hello", Ticket), Ticket)
    assert isinstance(llm.generate([{"role": "user", "content": "Hello"}], bool), bool)
    assert llm.generate(["a", "b"], {"const": [1, "é"]}) == [[1, "é"]] * 2
    assert llm.generate("a", handrail.Constraint.regex("[0-9]{3}")).isdigit()
    assert [type(ticket) for ticket in llm.generate("a", Ticket, n=3)] == [Ticket] * 3
    assert llm.generate([]) == []


def test_answers_keep_the_order_of_their_prompts(llm, tiny):
    prompts = ["word " * (40 - 4 * i) for i in range(10)]
    tokenizer, vocabulary = llm.engine.info.tokenizer, llm.engine.info.vocabulary
    expected = [vocabulary.decode(reference(tiny[1], tokenizer.encode(p), 4)) for p in prompts]
    found = llm.generate(iter(prompts), raw=True, temperature=0, max_tokens=4)
    assert found == [data.decode(errors="replace") for data in expected]


def test_failures(llm):
    with pytest.raises(OutputError, match="prompt 0: the reply was cut short") as caught:
        llm.generate("a", Ticket, max_tokens=2)
    assert caught.value.completion.text.startswith("{")
    with pytest.raises(OutputError, match="never right"):
        llm.generate("a", Impossible)
    with pytest.raises(handrail.GrammarError):
        llm.generate("a", {"type": "text"})
    with pytest.raises(handrail.RequestError, match="no room"):
        llm.generate(["fine", "#" * 300], Ticket)
    assert llm.engine.stats().running == 0
    fine, *errors = llm.generate(
        ["fine", "#" * 300, None, "\ud800", []], Ticket, return_errors=True
    )
    assert isinstance(fine, Ticket) and [error.param for error in errors] == ["prompt"] * 4


class Table:
    """Like a DataFrame, it yields the names of its columns."""

    columns = ("text", "label")

    def __iter__(self):
        return iter(self.columns)


@pytest.mark.parametrize("prompts", [Table(), {"a": "Hi"}, {"Hi", "Ho"}, b"Hi"])
def test_what_would_not_yield_its_prompts_is_refused(llm, prompts):
    with pytest.raises(handrail.RequestError, match="prompts: "):
        llm.generate(prompts)
    with pytest.raises(handrail.RequestError, match="prompts: "):
        next(llm.complete(prompts))


def test_one_message_is_one_prompt(llm):
    greedy = {"temperature": 0, "max_tokens": 4}
    assert llm.generate({"role": "user", "content": "Hi"}, **greedy) == llm.generate("Hi", **greedy)
    with pytest.raises(handrail.RequestError, match="expected a list"):
        next(llm.complete("Hi"))


def test_a_steered_reply_is_no_ordinary_answer(llm):
    story = {"type": "string", "minLength": 9}
    (letter,) = llm.engine.info.tokenizer.encode("a", add_special_tokens=False)
    cut = llm.generate("a", story, max_tokens=20, finish_within_limit=True, logit_bias={letter: 99})
    assert isinstance(cut, handrail.Steered) and cut.value == json.loads(cut.completion.text)
    assert isinstance(llm.generate("a", Ticket, max_tokens=99, finish_within_limit=True), Ticket)


def test_each_prompt_may_have_its_own_settings(llm):
    twice = handrail.SamplingParams(n=2, max_tokens=9)
    prompts = [
        "a",
        handrail.Prompt("a", system="Shout.", constraint=handrail.Constraint.regex("B")),
        handrail.Prompt("a", params=twice),
        handrail.Prompt("a", constraint=handrail.Constraint.regex("(")),
        handrail.Prompt("a", raw=True),
    ]
    replies = llm.complete(prompts, handrail.Constraint.regex("b"), system="Whisper.")
    *fine, broken, raw = sorted(replies, key=lambda reply: reply.index)
    assert [reply.text for reply in fine] == ["b", "B", "b", "b"]
    read = [llm.engine.info.tokenizer.decode(reply.prompt_token_ids) for reply in fine]
    assert ["Shout." in text for text in read] == [False, True, False, False]
    assert ["Whisper." in text for text in read] == [True, False, True, True]
    assert (broken.error.param, raw.error.param) == ("constraint", "system")


def test_a_reply_holds_its_grammar_s_notes_and_reuses_any_prefix(llm):
    shoe = handrail.Constraint.json_schema({"type": "string", "format": "shoe"})
    params = handrail.SamplingParams(max_tokens=1)
    for end in "ab":
        (reply,) = llm.complete(["a shared start " * 3 + end], shoe, params, raw=True)
    assert "shoe" in reply.warnings[0] and reply.cached_tokens >= len(reply.prompt_token_ids) - 2


def test_a_call_is_answered_by_its_list_of_calls(tiny_model):
    lamp = {"type": "function", "function": {"name": "f", "parameters": Ticket.model_json_schema()}}
    llm = handrail.LLM(tiny_model, kv_cache_bytes=1 << 22)
    (call,) = llm.generate("a", tools=[lamp], tool_choice="required")
    assert call.name == "f" and Ticket.model_validate_json(call.arguments)


def test_calls_do_not_interleave(llm):
    replies = llm.complete(["a", "b"], params=handrail.SamplingParams(max_tokens=1))
    next(replies)
    with pytest.raises(handrail.HandrailError, match="still answering"):
        llm.generate("c")
    replies.close()
    assert isinstance(llm.generate("c", Ticket), Ticket)


def generate(tiny, *arguments):
    return main(
        ["generate", "-m", str(tiny[0]), "--kv-cache-bytes", "4000000", *map(str, arguments)]
    )


def test_the_command_answers_a_prompt(tiny, capsys):
    assert generate(tiny, "Hi", "--system", "Be brief.", "--choice", "yes", "--choice", "no") == 0
    assert capsys.readouterr().out in ("yes\n", "no\n")
    assert generate(tiny, "Hi", "--regex", "[a-z]{99}", "--max-tokens", 3) == 1
    assert "cut short" in capsys.readouterr().err
    assert generate(tiny, "Hi", "--regex", "(") == 1
    assert "position" in capsys.readouterr().err


def test_the_command_gives_a_result_or_an_error_for_each_line(tiny, tmp_path, capsys):
    lines = [
        "not json",
        json.dumps("a\u2028string", ensure_ascii=False),
        "",
        json.dumps({"id": "\ud800", "prompt": "#" * 300}),
        json.dumps({"id": 7, "messages": [{"role": "user", "content": "Hi"}]}),
        json.dumps({"text": "wrong key"}),
    ]
    source, schema, target = (tmp_path / name for name in ("in.jsonl", "s.json", "out.jsonl"))
    source.write_bytes(("\r\n".join(lines) + "\r\n").encode("utf-8-sig"))
    schema.write_text(json.dumps(Ticket.model_json_schema()))
    assert generate(tiny, "-i", source, "-c", schema, "-o", target) == 1
    assert "3 of 5 lines failed" in capsys.readouterr().err
    records = [json.loads(line) for line in target.read_text().splitlines()]
    assert [(r["line"], r.get("id"), "error" in r) for r in records] == [
        (1, None, True),
        (2, None, False),
        (4, "\ud800", True),
        (5, 7, False),
        (6, None, True),
    ]
    Ticket.model_validate(records[1]["output"])
    assert generate(tiny, "-i", source, "-o", source) == 1
    assert "overwrite" in capsys.readouterr().err


@pytest.mark.parametrize("raw", [False, True])
def test_a_quote_is_a_span_of_its_own_prompt(llm, raw):
    schema = {"type": "string", "x-quote": True, "minLength": 5, "maxLength": 8}
    prompts = ["the harbour budget", "1234567890"]
    found = llm.generate(prompts, schema, raw=raw)
    assert [quote in prompt for quote, prompt in zip(found, prompts, strict=True)] == [True, True]
