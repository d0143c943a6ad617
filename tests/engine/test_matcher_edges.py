import threading
from decimal import Decimal

import pytest
from engine_tools import allowed, limited_to, matches, small_vocabulary

import handrail
from handrail.errors import WorkLimitError
from handrail.grammar.meter import metered, spend
from handrail.matching.explain import explain
from handrail.matching.sample import sample

VOCABULARY = small_vocabulary("ab", "abc")
COMPILER = handrail.Compiler(VOCABULARY)
BYTES = [bytes([byte]) for byte in range(256)]


def tag(**fields):
    return {"type": "structural_tag", "format": fields}


def run(target):
    thread = threading.Thread(target=target)
    thread.start()
    thread.join()


def test_a_thread_that_gets_a_dead_threads_number_keeps_its_budget():
    refused = []

    def work():
        with metered(100):
            run(lambda: spend(1))
            try:
                spend(1000)
            except WorkLimitError:
                refused.append(True)

    for _ in range(20):
        run(lambda: spend(1))
        run(work)
    assert len(refused) == 20


@pytest.mark.parametrize(
    "call",
    [
        lambda: handrail.Compiler(BYTES),
        lambda: COMPILER.compile("abc"),
        lambda: COMPILER.regex("a").matcher(token_budget=2.5),
        lambda: COMPILER.regex(".*").matcher().accept_text(5),
    ],
)
def test_an_argument_of_the_wrong_type_is_refused(call):
    with pytest.raises(TypeError, match=r"expected a|integer"):
        call()


def test_a_huge_decimal_is_refused():
    with pytest.raises(handrail.GrammarError, match="digits"):
        COMPILER.json_schema({"maximum": Decimal("1e999999999")})


def test_a_token_too_long_to_recurse_on_is_refused():
    with pytest.raises(handrail.VocabularyError, match="token 1 is longer"):
        handrail.Vocabulary([b"a", b"a" * 5000], stop_token_ids=0)


@pytest.mark.parametrize("budget", [None, 500])
def test_a_matcher_that_is_reset_lets_go_of_its_states(budget):
    compiler = handrail.Compiler(VOCABULARY, handrail.Limits(state_cache_bytes=20_000))
    grammar = compiler.regex("a{0,400}")
    assert compiler.regex("a{0,400}") is grammar
    matcher = grammar.matcher(token_budget=budget)
    run_of_a = [VOCABULARY.token_id("a")] * 400
    assert matcher.accept_tokens(run_of_a)
    grown = compiler.cache_info()["grammar_bytes"]
    matcher.reset()
    assert compiler.cache_info()["grammar_bytes"] < grown / 5
    assert matcher.accept_tokens(run_of_a) and not matcher.accept_token(run_of_a[0])


def test_the_memory_of_a_completion_counts_as_work():
    compiler = handrail.Compiler(VOCABULARY, limited_to(200_000))
    matcher = compiler.ebnf('root ::= "(" root ")"{200} | "x"').matcher()
    assert matcher.accept_text("(" * 1000)
    with pytest.raises(handrail.MatcherError, match="runaway_work"):
        matcher.completion()
    grammar = compiler.ebnf("root ::= " + "<a> " * 300 + '"x"{100000}')
    with pytest.raises(handrail.GrammarError, match="runaway_work"):
        grammar.matcher(token_budget=200_000)


def test_a_budget_finds_the_one_token_that_is_not_excluded():
    grammar = COMPILER.lark('start: <[^0-258]> "a"')
    assert grammar.matcher().completion() == b"<a>a"
    assert allowed(grammar.matcher(token_budget=3), VOCABULARY) == {259}


def test_a_tag_that_excludes_every_token_is_refused():
    with pytest.raises(handrail.GrammarError, match="no output"):
        COMPILER.structural_tag(tag(type="exclude_token", exclude_tokens=list(range(260))))


def test_a_budget_counts_on_no_token_that_the_model_lacks():
    vocabulary = handrail.Vocabulary(
        [*BYTES, None, b"hello"], special_tokens={"<e>": 256}, stop_token_ids=256, size=257
    )
    with pytest.raises(handrail.BudgetError) as refusal:
        handrail.Compiler(vocabulary).regex("hello").matcher(token_budget=2)
    assert refusal.value.sufficient == 6


def test_raw_styles_offer_no_control_character_that_the_vocabulary_lacks():
    tokens = [None if token == b"\x04" else token for token in BYTES]
    vocabulary = handrail.Vocabulary(tokens, special_tokens={"<e>": 256}, stop_token_ids=256)
    schema = {"properties": {"k": {"enum": ["a\x04", "b"]}}, "required": ["k"]}
    grammar = handrail.Compiler(vocabulary).structural_tag(
        tag(type="json_schema", json_schema=schema, style="qwen_xml")
    )
    assert matches(grammar.matcher(), "<parameter=k>b</parameter>")
    assert not grammar.matcher().accept_text("<parameter=k>a")


def test_the_name_of_a_stop_token_inside_a_text_is_text():
    assert explain(COMPILER.regex(".*"), "a<eos>b") is None


def test_a_sample_may_hold_part_of_a_character():
    assert sample(COMPILER.lark("start: <[200]>")) == "\ufffd"


def test_walking_a_wide_choice_counts_as_work():
    words = [first + second for first in "abcdefghijklmnop" for second in map(chr, range(32, 127))]
    vocabulary = small_vocabulary(*words)
    compiler = handrail.Compiler(vocabulary, limited_to(200))
    with pytest.raises(handrail.MatcherError, match="runaway_work"):
        allowed(compiler.choice([word + "!" for word in words]).matcher(), vocabulary)


def test_a_python_type_gives_only_values_that_it_accepts():
    matcher = COMPILER.json_schema(Decimal).matcher()
    assert matches(matcher, '"1.5"') and not matches(matcher, '"abc"')
