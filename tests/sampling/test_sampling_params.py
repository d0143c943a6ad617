import math
import pickle
import subprocess
import sys

import pytest

from handrail import Compiler, Limits, RequestError, SamplingParams, Vocabulary

VOCABULARY = Vocabulary([*(bytes([byte]) for byte in range(256)), None], stop_token_ids=[256])
REALS = ["temperature", "top_p", "min_p", "presence_penalty", "frequency_penalty"]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *((name, bad) for name in REALS for bad in (math.nan, math.inf, -3, "1", None, 10**400)),
        *(("repetition_penalty", bad) for bad in (0, 1e-60, math.inf, True)),
        *((name, bad) for name in ("n", "top_k", "max_tokens") for bad in (-2, 1.5, 1 << 70, True)),
        *(("stop_token_ids", bad) for bad in ([-1], [257], [777777], [1.0], 5, list(range(257)))),
        *(("logit_bias", {key: 1}) for key in (257, "257", "-1", "x", "\ud800", "9" * 5000, "٣")),
        *(("logit_bias", bad) for bad in ({1: math.nan}, {1: -math.inf}, {1: "2"}, [1])),
        *(("stop", bad) for bad in ([{}], 3, ["\udc00"], ["x"] * 33, "x" * 1025)),
        *(("stop_regex", bad) for bad in ("[a-", "a*", ["x"] * 33, "(" * 400 + "a" + ")" * 400)),
        *((name, bad) for name in ("logprobs", "prompt_logprobs") for bad in (-1, 21)),
        ("n", 0),
        ("n", 300_000_000),
        ("seed", 1 << 63),
        ("ignore_eos", "yes"),
    ],
    ids=lambda value: ascii(value)[:20],
)
@pytest.mark.parametrize("min_tokens", [0, 2])
def test_a_refusal_names_its_field(field, value, min_tokens):
    with pytest.raises(RequestError) as caught:
        SamplingParams(**{field: value}, min_tokens=min_tokens).check(VOCABULARY)
    assert (caught.value.param, caught.value.status) == (field, 400)
    assert len(str(caught.value).encode()) < 300


def test_what_clients_send_is_tidied():
    params = SamplingParams(
        stop=["", "a"], stop_regex="b", logit_bias={"256": 1e60, 0: -5}, top_k=-1, seed=-1
    )
    params.check(VOCABULARY)
    assert (params.stop, params.stop_regex) == (("a",), ("b",))
    assert params.logit_bias == {256: 100, 0: -5}
    assert pickle.loads(pickle.dumps(params)) == params


def test_limits_are_configurable():
    SamplingParams(n=2).check(VOCABULARY, Limits(sequences=6), prompts=3)
    with pytest.raises(RequestError, match="`sequences` of 5"):
        SamplingParams(n=2).check(VOCABULARY, Limits(sequences=5), prompts=3)


@pytest.mark.parametrize(
    ("prompt", "params", "field"),
    [
        ([], {}, "prompt"),
        ([1, 257], {}, "prompt"),
        ([-1], {}, "prompt"),
        ([1.0], {}, "prompt"),
        ([1] * 10, {}, "prompt"),
        ([1] * 8, {"max_tokens": 3}, "max_tokens"),
        ([1] * 8, {"min_tokens": 3}, "min_tokens"),
        ([1], {"min_tokens": 3, "max_tokens": 2}, "min_tokens"),
    ],
)
def test_prompt_refusals(prompt, params, field):
    with pytest.raises(RequestError) as caught:
        SamplingParams(**params).check_prompt(prompt, VOCABULARY, 10)
    assert caught.value.param == field


@pytest.mark.parametrize(("length", "max_tokens", "limit"), [(10, 0, 0), (8, 2, 2), (9, None, 1)])
def test_the_context_may_be_filled(length, max_tokens, limit):
    params = SamplingParams(max_tokens=max_tokens)
    params.check_prompt([256] * length, VOCABULARY, 10)
    assert params.token_limit(length, 10) == limit


def test_a_budget_that_is_too_small_gives_a_sufficient_one():
    grammar = Compiler(VOCABULARY).regex("[a-z]{7}")
    SamplingParams(max_tokens=8, finish_within_limit=True).check_budget(grammar, 1, 100)
    with pytest.raises(RequestError, match=r"max_tokens: .* 8 are enough"):
        SamplingParams(max_tokens=7, finish_within_limit=True).check_budget(grammar, 1, 100)


def test_the_front_end_needs_no_torch():
    pytest.importorskip("gguf", reason="the front end needs the `serve` extra")
    modules = "handrail.sampling, handrail.runtime.config, handrail.runtime.models.info"
    code = f"import sys, {modules}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
