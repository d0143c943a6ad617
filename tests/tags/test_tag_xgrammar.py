"""XGrammar as the oracle: each engine must accept what the other generates."""

import random
import re
from functools import partial

import pytest
import xgrammar
from tag_tools import (
    ANY_TEXT,
    COMPILER,
    STOP,
    TEXT,
    VOCABULARY,
    accepts,
    check,
    compiled,
    const,
    envelope,
    ids_in,
    record,
    schema,
    tag,
    token,
)
from xgrammar.builtin_structural_tag import get_model_structural_tag

import handrail

INFO = xgrammar.TokenizerInfo([*TEXT, *[b""] * (STOP - len(TEXT)), b"<eos>"], stop_token_ids=[STOP])
THEIRS = xgrammar.GrammarCompiler(INFO, max_threads=1, enable_dynamic_compilation=True)
ALPHABET = {VOCABULARY.token_id(text) for text in [*'abxy<>[],1"', "ab", "aa", "ba"]}


def generate(fill, accept, is_complete, alphabet, rng, length=40):
    """The tokens of one random output, or None if it does not end in time."""
    bitmask, ids = handrail.allocate_bitmask(1, VOCABULARY.size), []
    for _ in range(length):
        fill(bitmask)
        choices = sorted(alphabet.intersection(ids_in(bitmask)))
        if is_complete() and (not choices or rng.random() < 0.2):
            return ids
        if not choices:
            break
        ids.append(rng.choice(choices))
        assert accept(ids[-1])
    return None


def may_stop(matcher):
    return matcher.is_complete


def they_accept(grammar, ids):
    matcher = xgrammar.GrammarMatcher(grammar)
    return all(map(matcher.accept_token, ids)) and matcher.is_completed()


def random_format(rng, depth):
    def word(least=1):
        return "".join(rng.choices("ab<>,", k=rng.randint(least, 2)))

    def child():
        return random_format(rng, depth - 1)

    def some(make, least=1):
        return [make() for _ in range(rng.randint(least, 2))]

    def letter():
        return rng.choice(["a", "b", "ab", 120])

    def a_tag(begin):
        return tag(begin, child(), rng.choice([word(), some(word), token("]")]))

    flags = {"at_least_one": rng.random() < 0.4, "stop_after_first": rng.random() < 0.4}
    trigger, low = word(), rng.randint(0, 2)
    leaves = [
        lambda: const(word(0)),
        lambda: {"type": "regex", "pattern": rng.choice(["a+b?", "[ab]{2}", "(x|y)*", r"\d."])},
        lambda: schema({"enum": [1, [1], "a"]}, max_whitespace_cnt=1),
        lambda: {"type": "grammar", "grammar": 'root ::= "[" root "]" | "x"'},
        lambda: {**ANY_TEXT, "excludes": some(word, 0)},
        lambda: token(letter()),
        lambda: {"type": "exclude_token", "exclude_tokens": some(letter, 0)},
        lambda: {"type": "any_tokens", "exclude_tokens": some(letter, 0)},
    ]
    branches = [
        lambda: {"type": rng.choice(["sequence", "or"]), "elements": some(child)},
        lambda: {"type": rng.choice(["optional", "plus", "star"]), "content": child()},
        lambda: {"type": "repeat", "min": low, "max": rng.choice([-1, 2, 3]), "content": child()},
        lambda: a_tag(rng.choice([word(0), token("[")])),
        lambda: {
            "type": "triggered_tags",
            "triggers": [trigger],
            "tags": some(lambda: a_tag(trigger + word(0))),
            "excludes": ["y"],
            **flags,
        },
        lambda: {
            "type": "token_triggered_tags",
            "trigger_tokens": ["["],
            "tags": some(lambda: a_tag(token("["))),
            "exclude_tokens": some(letter, 0),
            **flags,
        },
        lambda: {
            "type": "tags_with_separator",
            "tags": some(lambda: a_tag(word())),
            "separator": word(0),
            **flags,
        },
        lambda: {
            "type": "dispatch",
            "rules": [[trigger, child()], ["x", child()]],
            "loop": rng.random() < 0.5,
            "excludes": ["y"],
        },
        lambda: {
            "type": "token_dispatch",
            "rules": [[letter(), child()]],
            "loop": rng.random() < 0.5,
            "exclude_tokens": ["y"],
        },
    ]
    return rng.choice(branches if depth and rng.random() < 0.8 else leaves)()


def compare(seed):
    """How many outputs the two engines agreed on."""
    rng = random.Random(seed)
    format = random_format(rng, 3)
    if re.search("'repeat'.*token", str(format)):
        return 0  # XGrammar resolves no token under a repeat, and may crash
    ours, theirs = compiled(format), THEIRS.compile_structural_tag(envelope(format))
    # In XGrammar one token can end a string and also count as the token that follows it.
    alphabet = {i for i in ALPHABET if i < 256} if "token" in str(format) else ALPHABET
    agreed = 0
    for _ in range(5):
        matcher = ours.matcher()
        ids = generate(
            matcher.fill_bitmask, matcher.accept_token, partial(may_stop, matcher), alphabet, rng
        )
        assert ids is None or they_accept(theirs, ids), (format, ids)
        agreed += ids is not None
        matcher = xgrammar.GrammarMatcher(theirs)
        ids = generate(
            matcher.fill_next_token_bitmask,
            matcher.accept_token,
            matcher.is_completed,
            alphabet,
            rng,
        )
        assert ids is None or accepts(ours, ids), (format, ids)
        agreed += ids is not None
    return agreed


def test_random_tags_agree():
    assert sum(map(compare, range(200))) > 1000


def test_a_trigger_inside_another_still_fires():
    """XGrammar misses "b" while it is partway through "abc", and accepts "abx"."""
    format = {"type": "dispatch", "rules": [["abc", const("1")], ["b", const("2")]]}
    check(compiled(format), ["ab2"], ["abx", "abc1"])


def test_a_token_format_takes_a_whole_token():
    """XGrammar accepts the one token "ba" here."""
    grammar = compiled({"type": "sequence", "elements": [const("b"), {"type": "exclude_token"}]})
    check(grammar, [[98, 97]], ["ba"])


def test_tokens_work_under_a_repeat():
    format = {"type": "repeat", "min": 1, "max": 2, "content": token("<|call|>")}
    check(compiled(format), ["«<|call|>»" * 2], ["", "«<|call|>»" * 3])


MODELS = """llama kimi kimi_k3 deepseek_r1 deepseek_v3_1 deepseek_v3_2 deepseek_v4 deepseek_v4_1
    qwen_3 qwen_3_5 qwen_3_coder mimo harmony minimax minimax_m3 glm_4_7 gemma_4 cohere exaone"""
PARAMETERS = record(
    s={"type": "string"},
    n={"type": "integer", "minimum": -99, "maximum": 99},
    e={"enum": ["x", "y"]},
    o=record(a={"type": "array", "items": {"type": "boolean"}, "maxItems": 2}),
)
TOOLS = [
    {"type": "function", "function": {"name": "f", "parameters": PARAMETERS}},
    {"type": "function", "function": {"name": "fg", "parameters": record(t={"type": "null"})}},
]
CLOSERS = [
    *"""" <|"|> </parameter> </arg_value> </cofl:value> ]<]minimax[>[ </｜DSML｜parameter>
    <|close|>argument<|sep|>""".encode().split(),
    "</｜DSML｜ parameter>".encode(),
]
CHOICES = ["auto", "required", {"type": "function", "function": {"name": "f"}}]


def strings_in(value):
    if isinstance(value, dict):
        value = list(value.values())
    return [s for item in value for s in strings_in(item)] if isinstance(value, list) else [value]


@pytest.mark.parametrize("model", MODELS.split())
def test_built_in_tags_accept_what_xgrammar_generates(model):
    rng, outputs = random.Random(model), []
    for choice in CHOICES:
        reasoning = rng.choice(["enabled", "disabled"])
        spec = get_model_structural_tag(model, tools=TOOLS, tool_choice=choice, reasoning=reasoning)
        ours = COMPILER.structural_tag(spec.model_dump_json(), strict=True)
        theirs = THEIRS.compile_structural_tag(spec)
        markers = [s.encode() for s in strings_in(spec.model_dump()) if isinstance(s, str)]
        markers = [marker for marker in markers if set(marker) & set(b"<{")] + CLOSERS
        for _ in range(3):
            text = write(xgrammar.GrammarMatcher(theirs), markers, rng)
            if text is not None:
                matcher = ours.matcher()
                assert matcher.accept_text(text) and matcher.is_complete, text.decode()
                outputs.append(text)
    assert len(outputs) >= 3


def write(matcher, markers, rng):
    """Writes whole markers where text is free, and elsewhere bytes that are seldom whitespace."""
    bitmask, text = handrail.allocate_bitmask(1, VOCABULARY.size), b""
    while len(text) < 2500:
        matcher.fill_next_token_bitmask(bitmask)
        single = [bytes([byte]) for byte in ids_in(bitmask) if byte < 256]
        if matcher.is_completed() and (not single or rng.random() < 0.15):
            return text
        if len(single) > 100:
            piece = rng.choice([*markers, b"x"])
        else:
            piece = rng.choice([byte for byte in single if not byte.isspace()] or single)
        if matcher.accept_string(piece):
            text += piece
    return None
