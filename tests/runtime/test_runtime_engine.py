"""Stopping, constraints, logprobs and resumption, on a tiny random model."""

import json
import pickle
import random
import re
from dataclasses import replace

import jsonschema
import pytest
import torch
from tiny_models import drain, make_tokenizer, prompt_of, reference, request, run, save_model, start
from tiny_models import engine_fixture as engine_fixture
from tiny_models import tiny_fixture as tiny_fixture

from handrail import Constraint

PROMPT = prompt_of(9)
SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 6},
        "city": {"enum": ["London", "Lovelace"]},
        "tags": {"type": "array", "items": {"type": "boolean"}, "maxItems": 2},
    },
    "required": ["name", "city", "tags"],
}
RECORD = Constraint.json_schema(SCHEMA, whitespace="spaced")


def answer(engine, constraint=None, **params):
    (output,) = run(engine, request("only", PROMPT, constraint, **params))
    assert output.error is None
    return output


def token(engine, text):
    return engine.info.vocabulary.token_id(text)


def test_text_is_the_decoded_tokens_even_when_they_are_not_utf8(engine):
    output = answer(engine, temperature=3, seed=1, max_tokens=200, ignore_eos=True)
    assert output.text == engine.info.vocabulary.decode(output.token_ids).decode(errors="replace")
    assert "\ufffd" in output.text
    assert (len(output.token_ids), output.finish_reason) == (200, "length")
    assert pickle.loads(pickle.dumps(output)) == output


def test_without_max_tokens_a_reply_fills_the_context(engine):
    output = answer(engine, max_tokens=None, ignore_eos=True)
    assert len(PROMPT) + len(output.token_ids) == engine.context_length


def test_repetition_penalty_and_min_tokens_equal_transformers(engine, tiny):
    output = answer(engine, repetition_penalty=1.8, min_tokens=30, max_tokens=30)
    assert output.token_ids == reference(
        tiny[1], PROMPT, 30, repetition_penalty=1.8, min_new_tokens=30
    )


def test_stop_tokens(engine):
    eos, letter = token(engine, "<|im_end|>"), token(engine, "a")
    output = answer(engine, logit_bias={eos: 100}, min_tokens=3)
    assert (output.token_ids.index(eos), output.finish_reason, output.stop_reason) == (
        3,
        "stop",
        None,
    )
    for include_stop, text in [(False, ""), (True, "a")]:
        output = answer(
            engine, logit_bias={letter: 100}, stop_token_ids=[letter], include_stop=include_stop
        )
        assert (output.text, output.stop_reason) == (text, letter)


@pytest.mark.parametrize(
    ("params", "shown"),
    [({}, 0), ({"skip_special_tokens": False}, 2), ({"keep_special_tokens": ["<|im_end|>"]}, 2)],
)
def test_special_tokens(engine, params, shown):
    bias = {token(engine, "<|im_end|>"): 100}
    output = answer(engine, logit_bias=bias, ignore_eos=True, max_tokens=2, **params)
    assert output.text == "<|im_end|>" * shown


def test_stop_strings_cut_at_their_first_match(engine):
    sampling = {"temperature": 1, "seed": 5, "max_tokens": 60, "ignore_eos": True}
    text = answer(engine, **sampling).text
    for at in range(0, len(text) - 6, 5):
        stop = text[at : at + 1 + at % 4]
        cut = answer(engine, stop=stop, **sampling)
        assert (cut.text, cut.stop_reason) == (text[: text.index(stop)], stop)
        kept = answer(engine, stop_regex=re.escape(stop), include_stop=True, **sampling)
        assert (kept.text, kept.finish_reason) == (cut.text + stop, "stop")
    assert answer(engine, stop=text[-2:] + "never", **sampling).text == text


def test_seeds(engine):
    seeded = request("a", PROMPT, temperature=1, seed=-1)
    a, b, other_index, other_seed = run(
        engine,
        seeded,
        replace(seeded, id="b"),
        replace(seeded, id="c", index=1),
        request("d", PROMPT, temperature=1, seed=1),
    )
    assert other_index.token_ids != a.token_ids == b.token_ids != other_seed.token_ids


def test_no_sampling_parameter_breaks_a_constraint(engine):
    rng = random.Random(0)
    ids = [token(engine, text) for text in ('"', "}", ",", " ", "{", "<|im_end|>", "<|im_start|>")]
    requests = [
        request(
            str(seed),
            PROMPT,
            RECORD,
            seed=seed,
            max_tokens=150,
            temperature=rng.choice([0, 1]),
            top_k=rng.choice([0, 2]),
            min_tokens=rng.choice([0, 140]),
            ignore_eos=rng.random() < 0.5,
            include_stop=rng.random() < 0.5,
            skip_special_tokens=rng.random() < 0.5,
            finish_within_limit=rng.random() < 0.5,
            logprobs=rng.choice([None, 2]),
            stop=rng.sample(['"', "}", "]}", "Lo", " "], rng.randint(0, 2)),
            stop_regex=rng.choice([(), '[a-z]"']),
            stop_token_ids=rng.sample(ids, rng.randint(0, 3)),
            logit_bias={i: rng.choice([-100, 100]) for i in rng.sample(ids, 3)},
        )
        for seed in range(120)
    ]
    for output in run(engine, *requests):
        assert output.finish_reason == "stop", output.error
        jsonschema.validate(json.loads(output.text), SCHEMA)


@pytest.mark.parametrize("finish_within_limit", [False, True])
def test_a_stop_ends_constrained_text_once_it_is_complete(engine, finish_within_limit):
    options = {"max_tokens": 60, "finish_within_limit": finish_within_limit}
    words = Constraint.regex("héllo wörld( wörld)*|héllo wörld wö")
    bias = {token(engine, "<|im_end|>"): -100}
    assert answer(engine, words, stop=" wö", logit_bias=bias, **options).text == "héllo wörld"
    kept = answer(engine, words, stop="ö", include_stop=True, logit_bias=bias, **options)
    assert kept.text == "héllo wörld wö"
    dot = token(engine, ".")
    output = answer(
        engine,
        Constraint.regex(r"1\.[0-9]+"),
        stop_token_ids=[dot],
        logit_bias={dot: 100},
        **options,
    )
    assert re.fullmatch(r"1\.[0-9]+", output.text) and output.stop_reason == dot


@pytest.mark.parametrize(("pattern", "length"), [("[0-2]+", 5), ("[0-2]{1,3}", 3)])
def test_min_tokens_holds_a_constrained_reply_open_while_it_can(engine, pattern, length):
    bias = {token(engine, "<|im_end|>"): 100}
    output = answer(engine, Constraint.regex(pattern), logit_bias=bias, min_tokens=5)
    assert (len(output.text), output.finish_reason) == (length, "stop")


def test_a_special_token_that_the_grammar_names_is_shown(engine):
    tag = {
        "type": "tag",
        "begin": "<|im_start|>",
        "content": {"type": "regex", "pattern": "a"},
        "end": "!",
    }
    constraint = Constraint.structural_tag({"type": "structural_tag", "format": tag})
    assert answer(engine, constraint, max_tokens=30).text == "<|im_start|>a!"


def test_forced_tokens_take_no_step(engine):
    output = answer(engine, Constraint.choice(["Ada Lovelace of London"]), max_tokens=40)
    assert (output.text, output.finish_reason) == ("Ada Lovelace of London", "stop")
    assert engine.stats().steps == 0
    output = answer(engine, RECORD, max_tokens=100, explain_tokens=True, assist=False)
    chosen = [choice for choice in output.choices if not choice.forced]
    assert len(output.choices) == len(output.token_ids) > len(chosen) + 5
    assert engine.stats().steps == len(chosen) and all(choice.allowed > 1 for choice in chosen)
    assert output.timings.forced_tokens == len(output.token_ids) - len(chosen)


def test_the_shortcuts_can_be_turned_off(tiny, engine):
    plain = start(
        tiny[0], forced_tokens=False, drafts=False, allowed_rows=False, prefix_cache=False
    )
    output = answer(plain, RECORD, max_tokens=100, assist=False)
    assert plain.stats().steps == len(output.token_ids)
    assert answer(plain, RECORD, max_tokens=100).cached_tokens == 0
    every_row = start(tiny[0], allowed_rows=False)
    assert (
        answer(every_row, RECORD, max_tokens=100).text
        == answer(engine, RECORD, max_tokens=100).text
    )


def test_logprobs_are_the_models_own_for_forced_tokens_too(engine, tiny):
    sampling = {"max_tokens": 100, "temperature": 0.7, "seed": 3, "top_k": 4}
    plain = answer(engine, RECORD, **sampling)
    output = answer(engine, RECORD, logprobs=3, prompt_logprobs=3, **sampling)
    assert output.token_ids == plain.token_ids and output.prompt_logprobs[0] is None
    tokens = PROMPT + output.token_ids
    truth = tiny[1](torch.tensor([tokens])).logits[0].detach().log_softmax(-1)
    found = output.prompt_logprobs[1:] + output.logprobs
    for item, token_id, row in zip(found, tokens[1:], truth[:-1], strict=True):
        assert (item.token_id, item.logprob) == (
            token_id,
            pytest.approx(row[token_id].item(), abs=1e-3),
        )
        assert [i for i, _ in item.top] == row.topk(3).indices.tolist()


def test_zero_tokens(engine):
    output = answer(engine, max_tokens=0)
    assert (output.token_ids, output.finish_reason, engine.stats().steps) == ([], "length", 0)
    (output,) = run(engine, request("one", [5], max_tokens=0, prompt_logprobs=1))
    assert output.prompt_logprobs == [None]


def test_finish_within_limit(engine):
    schema = {"type": "array", "items": {"type": "string"}, "minItems": 3}
    constraint = Constraint.json_schema(schema)
    bias = {token(engine, "a"): 100}
    cut = answer(engine, constraint, max_tokens=25, logit_bias=bias)
    assert (cut.finish_reason, cut.steered) == ("length", False)
    steered = answer(engine, constraint, max_tokens=25, logit_bias=bias, finish_within_limit=True)
    assert (steered.finish_reason, steered.steered) == ("length", True)
    jsonschema.validate(json.loads(steered.text), schema)
    roomy = answer(engine, RECORD, max_tokens=200, finish_within_limit=True)
    assert (roomy.text, roomy.finish_reason) == (
        answer(engine, RECORD, max_tokens=200).text,
        "stop",
    )
    (refused,) = run(
        engine, request("r", PROMPT, constraint, max_tokens=2, finish_within_limit=True)
    )
    assert refused.error.param == "max_tokens"


@pytest.mark.parametrize("constraint", [None, RECORD])
def test_a_request_resumes_from_its_tokens_at_any_point(engine, constraint):
    params = {"frequency_penalty": 1, "stop_regex": "[a-z]{2}never", "logprobs": 0}
    original = request("r", PROMPT, constraint, temperature=1, seed=2, max_tokens=60, **params)
    engine.add(original)
    outputs = []
    while not outputs or outputs[-1].finish_reason is None:
        engine.wait()
        outputs += engine.step()
    for cut in range(1, len(outputs), 2):
        sent, rest = outputs[:cut], outputs[cut:]
        generated = [token for output in sent for token in output.token_ids]
        chars = sum(len(output.text) for output in sent)
        (resumed,) = run(engine, replace(original, generated=generated, sent_chars=chars))
        assert resumed.token_ids == [token for output in rest for token in output.token_ids]
        assert resumed.text == "".join(output.text for output in rest)
        assert len(resumed.logprobs) == len(resumed.token_ids)


def test_a_full_cache_preempts_and_resumes(tiny, engine):
    small = start(tiny[0], kv_cache_bytes=(4 << 22) // engine.runner.page_count)
    assert small.context_length == 128
    requests = [
        request(
            str(i), prompt_of(25, i), RECORD if i % 2 else None, max_tokens=90, prompt_logprobs=0
        )
        for i in range(5)
    ]
    cramped, roomy = run(small, *requests), run(engine, *requests)
    assert [output.token_ids for output in cramped] == [output.token_ids for output in roomy]
    assert all(len(output.prompt_logprobs) == 25 for output in cramped)
    assert small.stats().preemptions > 0


def test_abort(engine):
    engine.add(request("running", PROMPT))
    engine.add(request("kept", PROMPT))
    engine.step()
    engine.add(request("compiling", PROMPT, RECORD))
    engine.add(request("waiting", PROMPT))
    assert set(engine.running_ids()) == {"running", "kept", "compiling", "waiting"}
    for name in ("running", "compiling", "waiting", "unknown"):
        engine.abort(name)
    assert list(drain(engine, 1)) == ["kept"]
    stats = engine.stats()
    assert (stats.waiting, stats.running, stats.kv_pages_used) == (0, 0, 0)


@pytest.mark.parametrize("kernels", [True, False])
def test_a_model_narrower_than_its_tokenizer_still_ends_on_eos(tmp_path, kernels):
    tokenizer = make_tokenizer(specials_last=True)
    save_model(tmp_path, tokenizer=tokenizer, vocab_size=len(tokenizer) - 2)
    engine = start(tmp_path, kernels=kernels)
    short, scored, long, refused = run(
        engine,
        request("short", PROMPT, Constraint.regex("red|blue")),
        request("scored", PROMPT, Constraint.regex("red|blue"), logprobs=1),
        request("long", PROMPT, RECORD, max_tokens=100, min_tokens=2),
        request("refused", [tokenizer.eos_token_id]),
    )
    for output in (short, scored, long):  # the last goes on after the others' matchers finish
        assert (output.token_ids[-1], output.finish_reason) == (tokenizer.eos_token_id, "stop")
    assert refused.error.param == "prompt"


def test_padding_ids_are_never_generated(tmp_path):
    save_model(tmp_path, vocab_size=400)
    output = answer(start(tmp_path), logit_bias={399: 100}, temperature=5, seed=0, max_tokens=50)
    assert max(output.token_ids) < 300


def test_a_slow_run_of_forced_tokens_gives_way_and_ends_the_same(engine, monkeypatch):
    whole = answer(engine, RECORD, max_tokens=100, assist=False)
    steps = engine.stats().steps
    monkeypatch.setattr("handrail.runtime.decoding._LONGEST_TURN", -1)
    assert answer(engine, RECORD, max_tokens=100, assist=False).token_ids == whole.token_ids
    assert engine.stats().steps - steps == len(whole.token_ids)
