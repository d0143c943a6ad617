"""Stop strings end a host's constrained request only where its text is complete."""

import pytest

from handrail import Compiler, RequestError, Vocabulary
from handrail.hosts.stops import StopFinder, without_surplus

WORDS = [b"END and", b"a\n\n", b"D\xc3"]
TOKENS = [*(bytes([byte]) for byte in range(256)), *WORDS]
CALL, EOS = len(TOKENS), len(TOKENS) + 1
VOCABULARY = Vocabulary(TOKENS, special_tokens={"<call>": CALL, "<eos>": EOS}, stop_token_ids=EOS)
COMPILER = Compiler(VOCABULARY)
STRUCTURE = {"begin": "<call>", "schema": {"type": "string"}, "end": "</call>"}
TOOLS = COMPILER.structural_tag({"structures": [STRUCTURE], "triggers": ["<call>"]})


def reply(tokens, *stops, grammar=TOOLS, **options):
    """The text that a host would send, and the stop that ended it."""
    finder = StopFinder(grammar, *stops, **options)
    stop = finder.find(tokens)
    text = VOCABULARY.decode(tokens[: finder.token_count], specials=True).decode(errors="replace")
    return (without_surplus(text, stop.surplus), stop.matched) if stop else (text, None)


def test_a_stop_ends_free_text_and_never_a_call():
    assert reply([*b"one END two"], ["END"]) == ("one ", "END")
    assert reply([*b"one END two"], ["END"], keep=True) == ("one END", "END")
    tokens = [CALL, *b'"END"</call> so END more']
    assert reply(tokens, ["END"]) == ('<call>"END"</call> so ', "END")
    assert reply(tokens, ["</call>"])[1] is None
    assert reply([*b"so ", *tokens], ["<call>"]) == ("so ", "<call>")


def test_a_stop_inside_a_token():
    end_and, blank_lines, half = range(256, 259)
    assert reply([*b"x", end_and], ["END"]) == ("x", "END")
    assert reply([*b"x", end_and], ["END"], keep=True) == ("xEND", "END")
    assert reply([blank_lines], ["\n"]) == ("a", "\n")
    assert reply([*b"xEN", half], ["END"]) == ("x", "END")


def test_a_pattern_is_cut_only_where_it_is_complete():
    grammar = COMPILER.regex("[a-z]+,[a-z,]+")
    assert reply([*b"a,b,c"], [","], grammar=grammar) == ("a,b", ",")


def test_a_stop_pattern_stays_in_the_text():
    assert reply([CALL, *b'"12"</call> 34 56'], [], [r"\d\d"]) == ('<call>"12"</call> 34', "34")
    with pytest.raises(RequestError, match="stop_regex"):
        StopFinder(TOOLS, [], ["("])


def test_no_stop_comes_before_min_tokens_or_after_the_grammar_is_left():
    assert reply([*b"a,b,c"], [","], min_tokens=3) == ("a,b", ",")
    assert reply([CALL, *b"no,"], [","])[1] is None
    assert reply([EOS, *b"a,"], [","])[1] is None
