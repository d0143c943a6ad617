"""`MarkerText`: special tokens that match as their names, as XGrammar's grammars expect."""

import pickle
import random

import numpy as np
import pytest

from handrail import Compiler, Constraint, Vocabulary, allocate_bitmask
from handrail.constraints import MarkerText

NAMES = ["<think>", "</think>", "<|open|>", "<|sep|>", "<｜calls｜>", "<|other|>", "<eos>"]
IDS = {name: 256 + index for index, name in enumerate(NAMES)}
EOS = IDS["<eos>"]
TOKENS = [bytes([byte]) for byte in range(256)]
VOCABULARY = Vocabulary(TOKENS, special_tokens=IDS, stop_token_ids=[EOS])
COMPILER = Compiler(VOCABULARY)


def tag(format):
    return Constraint.structural_tag({"type": "structural_tag", "format": format})


def call(content, begin="<|open|>call<|sep|>"):
    return {"type": "tag", "begin": begin, "content": content, "end": "</think>"}


def schema(value, style="json"):
    return {"type": "json_schema", "json_schema": value, "style": style}


def triggered(content):
    return tag({"type": "triggered_tags", "triggers": ["<|open|>call"], "tags": [call(content)]})


def encode(text):
    """Bytes, but for «name», which is that special token."""
    parts = text.replace("»", "«").split("«")
    return [t for i, part in enumerate(parts) for t in ([IDS[part]] if i % 2 else part.encode())]


def allowed(matcher):
    bitmask = allocate_bitmask(1, VOCABULARY.size)
    matcher.fill_bitmask(bitmask)
    return set(np.flatnonzero(np.unpackbits(bitmask.view(np.uint8), bitorder="little")).tolist())


def passes(grammar, text):
    matcher = grammar.matcher()
    for token in [*encode(text), EOS]:
        in_mask = token in allowed(matcher)
        assert matcher.accept_token(token) == in_mask
        if not in_mask:
            return False
    return True


OPEN = "«<|open|>»call«<|sep|>»"
JSON_IN_EBNF = r'root ::= "<think>" "\"" ([^"\\] | "\\" .)* "\""'
CASES = [
    (
        Constraint.ebnf('root ::= [^<]* "</think>" "a"'),
        ["x«</think>»a", "</think>a"],
        ["«<think>»"],
    ),
    (Constraint.ebnf('root ::= "<" "thi" [a-z]+ ">"'), ["«<think>»"], ["«</think>»"]),
    (Constraint.ebnf(JSON_IN_EBNF), ['«<think>»"<think>"'], ['«<think>»"«<think>»"']),
    (Constraint.regex(r"[^<]*<\|sep\|>1"), ['a="b"«<|sep|>»1'], ["«<|open|>»1"]),
    (Constraint.regex('"[^"]{0,30}"'), ['"<think>"'], ['"«<think>»"', '"a«<|other|>»"']),
    (Constraint.regex(".{1,7}"), ["«<think>»"], ["«</think>»", "«<eos>»", "a«<think>»"]),
    (
        triggered(schema({"type": "string"})),
        ["«<｜calls｜>»", "«<|open|>»text«<|sep|>»", f'a{OPEN}"<think>"«</think>»«<|other|>»'],
        [f"{OPEN}a", f'{OPEN}"«<think>»"«</think>»', "«<|open|>»call!"],
    ),
    (
        triggered(schema({"enum": ["<think>"]})),
        [f'{OPEN}"<think>"«</think>»'],
        [f'{OPEN}"«<think>»"«</think>»'],
    ),
    (
        tag({"type": "repeat", "min": 1, "max": 3, "content": call(schema({}, "qwen_xml"), "")}),
        ["<parameter=a><think></parameter>«</think>»"],
        ["<parameter=a>«<think>»</parameter>«</think>»", "<parameter=«<think>»"],
    ),
    (
        tag({"type": "any_text", "excludes": ["<think>", "<|open|>x"]}),
        ["«<|open|>»y«</think>»"],
        ["«<think>»", "«<|open|>»x"],
    ),
    (tag({"type": "any_text", "max_tokens": 2}), ["a«<think>»"], ["a«<think>»b"]),
]


@pytest.mark.parametrize(("body", "accepted", "rejected"), CASES)
def test_tokens_match_as_text_but_never_inside_a_value(body, accepted, rejected):
    grammar = COMPILER.compile(MarkerText(body))
    assert [text for text in accepted if not passes(grammar, text)] == []
    assert [text for text in rejected if passes(grammar, text)] == []


@pytest.mark.parametrize("body", [case[0] for case in CASES[:-1]])
def test_masks_agree_with_steps_and_the_text_fits_the_plain_grammar(body):
    grammar, rng = COMPILER.compile(MarkerText(body)), random.Random(0)
    for _ in range(10):
        matcher, ids = grammar.matcher(), []
        while len(ids) < 20 and (mask := allowed(matcher) - {EOS}):
            specials = [token for token in IDS.values() if token != EOS]
            assert all(matcher.validate_tokens([token]) == (token in mask) for token in specials)
            offered = sorted(mask.intersection(specials))
            ids.append(rng.choice(offered if offered and rng.random() < 0.5 else sorted(mask)))
            assert matcher.accept_token(ids[-1])
        plain = COMPILER.compile(body).matcher()
        assert plain.accept_text(VOCABULARY.decode(ids, specials=True))
        assert plain.is_complete == matcher.is_complete


def test_a_plain_grammar_takes_no_token_for_its_name():
    assert not passes(COMPILER.regex("<think>"), "«<think>»")


def test_a_requests_own_stop_token_is_not_read_as_text():
    stop = IDS["<|other|>"]
    matcher = COMPILER.compile(MarkerText(Constraint.regex(".+"))).matcher([stop])
    assert stop not in allowed(matcher) and not matcher.accept_token(stop)
    closed = MarkerText(tag(call({"type": "any_text"}, "")))
    assert IDS["</think>"] in allowed(COMPILER.compile(closed).matcher([IDS["</think>"]]))


def test_it_pickles_prints_and_keeps_to_a_budget():
    grammar = pickle.loads(pickle.dumps(COMPILER.compile(MarkerText(CASES[0][0]))))
    assert passes(grammar, "«</think>»a")
    assert COMPILER.ebnf(str(grammar)).matcher().accept_text("x</think>a")
    assert grammar.matcher(token_budget=10).accept_tokens([*b"</think>a", EOS])
