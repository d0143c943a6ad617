import copy
import json
import pickle
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from engine_tools import (
    allowed,
    awkward_vocabulary,
    limited_to,
    matches,
    random_tokens,
    small_vocabulary,
)
from engine_tools import term_matcher as matcher_for

import handrail
from handrail.grammar import terms
from handrail.grammar.regular import expressions

VOCABULARY = small_vocabulary("ab", "abc", "bc", "12", '",', "hello", " world", " wor", "lds")
COMPILER = handrail.Compiler(VOCABULARY)
EOS, MARKER = VOCABULARY.token_id("<eos>"), VOCABULARY.token_id("<a>")


def ids(*texts):
    return [VOCABULARY.token_id(text) for text in texts]


def letters(low="a", high="z"):
    return expressions.repeat(expressions.chars([(ord(low), ord(high))]), 1, -1)


def test_a_stop_token_is_allowed_exactly_when_complete_and_terminates():
    matcher = COMPILER.regex("ab+").matcher()
    assert not matcher.accept_token(EOS)
    assert matcher.accept_tokens(ids("ab"))
    assert allowed(matcher, VOCABULARY) == {EOS, *ids("b")}
    assert matcher.is_complete and not matcher.is_terminated
    assert matcher.accept_token(EOS)
    assert matcher.is_terminated


def test_a_terminated_matcher_is_safe_to_call():
    matcher = COMPILER.regex("a*").matcher()
    assert matcher.accept_token(EOS)
    assert allowed(matcher, VOCABULARY) == {EOS}
    assert not matcher.accept_token(*ids("a"))
    assert matcher.accept_token(EOS)
    assert (matcher.token_count, matcher.forced_tokens(), matcher.next_bytes()) == (1, [], b"")
    matcher.rollback(1)
    assert not matcher.is_terminated and matcher.accept_token(*ids("a"))


@pytest.mark.parametrize("token", [-1, VOCABULARY.size, 1 << 70, np.int64(-5), MARKER])
def test_a_stray_token_is_refused(token):
    matcher = COMPILER.regex(r"[\s\S]*").matcher()
    assert not matcher.accept_token(token)
    assert matcher.token_count == 0


def test_a_stop_id_that_is_text_never_cuts_the_output_short():
    b, ab = ids("b", "ab")
    matcher = COMPILER.regex("[ab]b").matcher(stop_token_ids=[b])
    assert allowed(matcher, VOCABULARY) == {ab, *ids("a")}
    assert not matcher.accept_token(b)
    assert matcher.accept_token(*ids("a"))
    assert allowed(matcher, VOCABULARY) == {b}  # nothing else would do
    assert matcher.accept_token(b) and not matcher.is_terminated
    assert matcher.accept_token(b) and matcher.is_terminated
    with pytest.raises(handrail.VocabularyError):
        COMPILER.regex("a").matcher(stop_token_ids=[VOCABULARY.size])


def test_a_grammar_may_end_on_a_stop_token_that_it_names():
    matcher = matcher_for(terms.seq(terms.literal("a"), terms.tokens([EOS])), VOCABULARY)
    assert matcher.accept_text("a")
    assert allowed(matcher, VOCABULARY) == {EOS}
    assert matcher.accept_token(EOS) and matcher.is_terminated


def test_any_token_leaves_out_stops_and_what_is_named():
    matcher = matcher_for(terms.tokens(ids("ab"), negate=True), VOCABULARY)
    assert allowed(matcher, VOCABULARY) == set(range(VOCABULARY.size)) - {EOS, *ids("ab")}
    assert [matcher.validate_tokens([token]) for token in (MARKER, EOS, *ids("ab"))] == [1, 0, 0]


def test_rollback_fork_and_validate():
    matcher = COMPILER.regex("(abc)+").matcher()
    assert matcher.validate_tokens([*ids("a", "bc"), EOS, *ids("a")]) == 3
    assert not matcher.accept_tokens(ids("a", "bc", "bc"))
    assert matcher.token_count == 0
    assert matcher.accept_tokens(ids("abc", "a"))
    twin = copy.deepcopy(matcher)
    matcher.rollback(2)
    assert twin.accept_token(*ids("bc")) and twin.is_complete and not matcher.is_complete
    twin.rollback(3)
    assert allowed(twin, VOCABULARY) == allowed(matcher, VOCABULARY)
    with pytest.raises(handrail.MatcherError):
        matcher.rollback(1)


def test_forced_tokens_hold_back_one_that_could_merge():
    assert COMPILER.regex("hello world!").matcher().forced_tokens() == ids("hello", " world", "!")
    assert COMPILER.regex("hello wor(ld|m)").matcher().forced_tokens() == ids("hello")
    assert COMPILER.regex("hello wor(k|m)").matcher().forced_tokens() == ids("hello", " wor")
    assert COMPILER.regex("hello(é|è)").matcher().forced_bytes() == b"hello\xc3"
    marker = terms.alt([terms.literal("<a>"), terms.tokens([MARKER])])
    term = terms.chain([terms.literal("ab"), marker, terms.literal("12"), terms.lexeme(letters())])
    assert matcher_for(term, VOCABULARY).forced_tokens() == [*ids("ab"), MARKER, *ids("12")]


@pytest.mark.parametrize(
    ("pattern", "expected"), [("a|b", True), ("a?", True), ("ab|ac", False), ("", False)]
)
def test_has_choice(pattern, expected):
    assert COMPILER.regex(pattern).matcher().has_choice == expected


def test_a_limit_on_tokens_stretches_to_the_next_legal_end():
    pairs = terms.lexeme(expressions.repeat(expressions.text("ab"), 0, -1))
    matcher = matcher_for(terms.seq(terms.limited(pairs, 2), terms.literal("!")), VOCABULARY)
    assert matcher.accept_tokens(ids("ab", "a"))
    assert allowed(matcher, VOCABULARY) == set(ids("b"))
    assert matcher.accept_token(*ids("b"))
    assert allowed(matcher, VOCABULARY) == set(ids("!"))


def test_a_spent_limit_leaves_another_reading_complete():
    bounded = terms.seq(terms.limited(terms.lexeme(letters()), 1), terms.literal("!"))
    matcher = matcher_for(terms.alt([bounded, terms.literal("ab")]), VOCABULARY)
    assert matcher.accept_token(*ids("ab"))
    assert allowed(matcher, VOCABULARY) == {EOS, *ids("!")}


def test_a_greedy_lexeme_is_not_left_while_it_can_go_on():
    word = terms.seq(terms.greedy(letters(), b" ", letters()), terms.choice(["", " "]))
    matcher = matcher_for(terms.seq(word, terms.choice(["bc", "12"])), VOCABULARY)
    assert [matches(matcher, text) for text in ("a bc", "a12", "abc")] == [True, True, False]
    assert matches(matcher, matcher.completion())


def test_captures_belong_to_the_reading_that_survives():
    word = terms.lexeme(letters())
    first = terms.seq(terms.captured("lost", word), terms.literal("?"))
    second = terms.seq(terms.captured("word", word), terms.literal("!"))
    matcher = matcher_for(terms.repeated(terms.alt([first, second]), 0, -1), VOCABULARY)
    assert matcher.accept_tokens([*ids("ab", "hello", "!", "bc", "!"), EOS])
    assert matcher.captures() == [("word", b"abhello"), ("word", b"bc")]


@pytest.mark.parametrize("encoding", [terms.JSON_STRING, terms.JSON_KEY])
def test_json_spellings_agree_with_the_json_module(encoding):
    rng = random.Random(encoding)
    members = '\x00\n\x1f"\\/aé\u2028\uffff🙂\U0010ffff'
    regex = expressions.repeat(
        expressions.chars([(ord(c), ord(c)) for c in members[::2] + "🙂"]), 1, 2
    )
    matcher = matcher_for(terms.lexeme(regex, encoding), VOCABULARY)
    pieces = [*members, *(json.dumps(c)[1:-1] for c in members), r"\/", r"\u0061", r"\u001F"]
    pieces += [r"\ud83d", r"\ude42", r"\uD83D\uDE42", r"\x", r"\u00", r"\u000a"]
    for _ in range(1500):
        text = "".join(rng.choices(pieces, k=rng.randint(0, 3))) + '"'
        try:
            value = json.loads('"' + text)
        except ValueError:
            value = ""
        valid = 1 <= len(value) <= 2 and set(value) <= set(members[::2] + "🙂")
        if encoding == terms.JSON_KEY:
            valid = valid and json.dumps(value, ensure_ascii=False) == '"' + text
        assert matches(matcher, text) == valid, text
    for _ in range(200):  # no escape is begun that cannot end
        matcher.reset()
        while not matcher.is_complete:
            assert matcher.accept_text(bytes([rng.choice(matcher.next_bytes())]))


@pytest.mark.parametrize("text", [b"\xc0\x80", b"\xe0\x9f", b"\xed\xa0", b"\xf4\x90", b"\x80"])
def test_only_valid_utf8_is_taken(text):
    assert not COMPILER.regex(r"[\s\S]*").matcher().accept_text(text)


def test_a_byte_that_no_token_supplies_is_an_error():
    tokens = [bytes([byte]) for byte in range(5, 256)]
    vocabulary = handrail.Vocabulary(tokens, special_tokens={"<e>": 251}, stop_token_ids=[251])
    compiler = handrail.Compiler(vocabulary)
    with pytest.raises(handrail.GrammarError, match=r"no token|cannot spell"):
        compiler.regex(r"a\x04")
    assert allowed(compiler.regex(r"a\x04|b").matcher(), vocabulary) == {vocabulary.token_id("b")}


def test_a_bitmask_is_checked_before_it_is_written():
    matcher = COMPILER.regex("a").matcher()
    width = (VOCABULARY.size + 31) // 32
    wide = np.full((2, width + 3), -1, np.int32)
    matcher.fill_bitmask(wide, 1)
    assert (wide[0] == -1).all() and not wide[1, width:].any()
    frozen = wide.copy()
    frozen.flags.writeable = False
    for bad in (wide[:, : width - 1], np.zeros((1, 2 * width), np.int32)[:, ::2], frozen):
        with pytest.raises(ValueError):
            matcher.fill_bitmask(bad, 0)
    for bad in (wide.astype(np.float32), wide.astype(np.int64), [0] * width, None):
        with pytest.raises(TypeError):
            matcher.fill_bitmask(bad, 0)
    for row in (-1, 2):
        with pytest.raises(IndexError):
            matcher.fill_bitmask(wide, row)


def test_batches_and_draft_trees():
    grammar = COMPILER.regex("a(bc|12)")
    bitmask = handrail.allocate_bitmask(6, VOCABULARY.size)

    def row_after(*texts):
        matcher, row = grammar.matcher(), handrail.allocate_bitmask(1, VOCABULARY.size)
        assert matcher.accept_tokens(ids(*texts))
        matcher.fill_bitmask(row)
        return row[0].tolist()

    free = [-1] * bitmask.shape[1]
    matcher = grammar.matcher()
    draft = ids("a", "b", "12", "hello", "c")
    verdicts = handrail.fill_draft_bitmasks(matcher, draft, bitmask, parents=[-1, 0, 0, 0, 3])
    assert verdicts == [True, True, True, False, False]
    paths = [(), ("a",), ("a", "b"), ("a", "12")]
    assert bitmask.tolist() == [*(row_after(*path) for path in paths), free, free]
    assert matcher.token_count == 0
    handrail.fill_bitmasks([None, matcher], bitmask, rows=[0, 5])
    assert (bitmask[0].tolist(), bitmask[5].tolist()) == (free, row_after())


def test_a_budget_changes_nothing_while_there_is_room():
    grammar = COMPILER.regex("[a-g]*(hello|12)")
    with pytest.raises(handrail.BudgetError) as refusal:
        grammar.matcher(token_budget=1)
    assert refusal.value.sufficient == 2
    free, tight = grammar.matcher(), grammar.matcher(token_budget=8)
    for token in ids("a", "b"):
        assert allowed(tight, VOCABULARY) == allowed(free, VOCABULARY)
        assert free.accept_token(token) and tight.accept_token(token)
    assert not tight.was_steered
    assert tight.accept_tokens(ids(*"aaaa"))
    assert allowed(tight, VOCABULARY) == set(ids("hello", "12"))
    assert not tight.accept_token(*ids("a"))
    assert tight.accept_tokens([*ids("hello"), EOS]) and tight.was_steered
    tight.rollback(6)
    assert not tight.was_steered


def test_a_budget_sees_counts_beyond_the_longest_token():
    matcher = COMPILER.regex("[a-w]{255}|x").matcher(token_budget=20)
    assert allowed(matcher, VOCABULARY) == set(ids("x"))


def test_running_out_of_work_fails_one_matcher_and_changes_nothing():
    compiler = handrail.Compiler(awkward_vocabulary(), limited_to(30))
    matcher = compiler.regex(r"([a-z]{1,3}[0-9é]?){1,9}#").matcher()
    with pytest.raises(handrail.MatcherError, match="runaway_work"):
        allowed(matcher, compiler.vocabulary)
    assert compiler.choice(["a"]).matcher().accept_text("a")


def test_threads_share_a_compiler_and_a_grammar():
    vocabulary = awkward_vocabulary()
    tight = handrail.Limits(
        term_cache_bytes=50_000, mask_cache_bytes=20_000, state_cache_bytes=9000
    )

    def walk(compiler, seed):
        schema = {"type": "array", "items": {"additionalProperties": {"maxLength": 3 + seed % 3}}}
        matcher = compiler.json_schema(schema, extra_keys=True).matcher()
        return list(random_tokens(matcher, vocabulary, random.Random(seed), 25))

    expected = [walk(handrail.Compiler(vocabulary), seed) for seed in range(12)]
    shared, interval = handrail.Compiler(vocabulary, tight), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(lambda seed: walk(shared, seed), range(12))) == expected
    finally:
        sys.setswitchinterval(interval)


def test_a_grammar_crosses_to_another_process_without_torch():
    program = (
        "import pickle, sys; matcher = pickle.load(sys.stdin.buffer).matcher();"
        "print(matcher.accept_text('ab'), matcher.is_complete, 'torch' in sys.modules)"
    )
    data = pickle.dumps(COMPILER.regex("a+b"))
    done = subprocess.run([sys.executable, "-c", program], input=data, capture_output=True)
    assert done.stdout.split() == [b"True", b"True", b"False"], done.stderr


def test_deep_output_is_freed_without_recursion():
    rule = terms.Rule("nest")
    rule.body = terms.chain(
        [terms.literal("["), terms.alt([rule, terms.EMPTY]), terms.literal("]")]
    )
    matcher = matcher_for(rule, VOCABULARY)
    assert matcher.accept_text("[" * 150_000)
    assert matcher.next_bytes() == b"[]"
