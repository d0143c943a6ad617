import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from handrail import Vocabulary, allocate_bitmask
from handrail.constraints import EMBEDDED
from handrail.errors import GrammarError, RequestError
from handrail.hosts import plugins
from handrail.hosts.backend import Backend, ends_itself, needs_markers_shown
from handrail.hosts.guard import RequestGuard
from handrail.hosts.patching import wrap
from handrail.hosts.settings import HostError, Settings, require_version

EOS, A, B = 0, ord("a"), ord("b")
TOKENS = [None, *(bytes([byte]) for byte in range(1, 256))]
VOCABULARY = Vocabulary(TOKENS, special_tokens={"<eos>": EOS, "<late>": 300}, stop_token_ids=[EOS])
BACKEND = Backend(VOCABULARY, Settings())
NULL_SCHEMA = {"structures": [{"begin": "<f>", "schema": None, "end": ""}], "triggers": ["<f>"]}


def guard(pattern, *arguments):
    return RequestGuard(BACKEND.compile("regex", pattern), *arguments)


def allowed(guard, width=VOCABULARY.size):
    bitmask = allocate_bitmask(2, width)
    guard.fill(torch.from_numpy(bitmask), 1)
    assert (bitmask[0] == -1).all()
    return np.flatnonzero(np.unpackbits(bitmask[1].view(np.uint8), bitorder="little")).tolist()


def break_masks(guard, monkeypatch):
    monkeypatch.setattr(guard, "_fill", lambda array, row: 1 / 0)


@pytest.mark.parametrize("width", [128, VOCABULARY.size, 1000])
def test_a_hosts_mask_may_be_of_any_width(width):
    assert allowed(guard("[ab]?"), width) == [EOS, A, B]


def test_a_mask_too_narrow_for_any_allowed_token_ends_the_request():
    narrow = guard("é")
    assert allowed(narrow, 128) == [EOS]
    assert not narrow.accept([EOS])


def test_tokens_are_taken_all_or_none():
    one = guard("ab")
    assert one.accept([])
    for tokens in [A, A], [A, -1], [A, 10**30], [A, EOS]:
        assert not one.accept(tokens)
        assert allowed(one) == [A]
    assert one.accept([A, B, EOS, B]) and one.is_terminated
    assert one.accept([A])
    one.rollback(2)
    assert allowed(one) == [B]
    one.reset()
    assert allowed(one) == [A]


def test_drafts_are_cut_at_the_first_bad_token_or_after_the_stop():
    one = guard("ab")
    assert one.allowed_prefix([A, A, B]) == [A]
    assert one.allowed_prefix([A, B, EOS, A]) == [A, B, EOS]
    assert allowed(one) == [A]


def test_a_fork_goes_its_own_way():
    one = guard("ab")
    twin = one.fork()
    assert twin.accept([A])
    assert (allowed(one), allowed(twin)) == ([A], [B])


def test_a_fault_ends_the_request_even_where_its_text_is_complete(monkeypatch, caplog):
    one = guard("a*")
    break_masks(one, monkeypatch)
    assert allowed(one) == [EOS]
    assert not one.accept([EOS]) and not one.accept([A])
    assert one.allowed_prefix([A]) == [] and one.fault
    assert "division by zero" in caplog.text


def test_a_fault_on_a_drafts_path_goes_with_the_draft(monkeypatch):
    one = guard("a*")
    one.accept([A])
    with monkeypatch.context() as patch:
        break_masks(one, patch)
        assert allowed(one) == [EOS]
    one.rollback(1)
    assert allowed(one) == [EOS, A]


def test_min_tokens_yields_to_the_grammar():
    one = guard("a{1,3}", None, 2)
    one.accept([A])
    assert allowed(one) == [A]
    one.accept([A])
    assert allowed(one) == [EOS, A]
    short = guard("a", None, 30)
    short.accept([A])
    assert allowed(short) == [EOS]


def test_a_stop_id_that_the_text_needs_is_refused_and_not_called_a_stop():
    assert not guard("ab", [EOS, A]).accept([A])
    assert guard("b", [EOS, A]).accept([B, A])


def test_checks_at_the_door():
    for stop_id in -1, VOCABULARY.size:
        with pytest.raises(RequestError, match="stop_token_ids"):
            BACKEND.check_stop_ids([stop_id])
    BACKEND.check_stop_ids(None)
    assert BACKEND.without_text([EOS, A, 300]) == [EOS, 300]
    assert ends_itself(BACKEND.compile("json_schema", "{}"))
    assert not ends_itself(BACKEND.compile("structural_tag", NULL_SCHEMA))


@pytest.mark.parametrize("text", ['root ::= "a"', 'start: "a" // not ::= EBNF'])
def test_a_grammar_is_ebnf_or_lark(text):
    assert allowed(RequestGuard(BACKEND.compile("grammar", text))) == [A]


def test_settings_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("HANDRAIL_WHITESPACE", "compact")
    monkeypatch.setenv("HANDRAIL_STRICT_TAGS", "1")
    monkeypatch.setenv("HANDRAIL_GRAMMAR_BYTES", "500")
    backend = Backend(VOCABULARY, Settings().with_environment())
    assert not backend.compile("json_schema", '{"type": "array"}').matcher().accept_text("[1, 2]")
    for kind, source in ("structural_tag", NULL_SCHEMA), ("regex", "a" * 501):
        with pytest.raises(GrammarError):
            backend.compile(kind, source)


@pytest.mark.parametrize(
    "name", ["HANDRAIL_WHITESPACE", "HANDRAIL_ANY_ORDER", "HANDRAIL_MASK_WORK"]
)
def test_a_bad_setting_is_named(name, monkeypatch):
    monkeypatch.setenv(name, "-2")
    with pytest.raises(HostError, match=name):
        Settings().with_environment()


def test_an_unreadable_tokenizer_is_no_value_error():
    with pytest.raises(HostError) as caught:
        Backend.for_tokenizer(object(), 100)
    assert not isinstance(caught.value, ValueError)


def test_the_vllm_plugin_is_inert_without_its_switch_and_loud_with_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "vllm", SimpleNamespace(__version__="0.4.1"))
    monkeypatch.delenv("HANDRAIL_VLLM", raising=False)
    plugins.vllm()
    monkeypatch.setenv("HANDRAIL_VLLM", "1")
    with pytest.raises(HostError, match=r"vLLM 0\.32 to 0\.36, not 0\.4\.1"):
        plugins.vllm()


def test_versions(monkeypatch):
    require_version("host", "0.36.2+cpu", "0.32", "0.36")
    with pytest.raises(HostError):
        require_version("host", "0.37.0rc1", "0.32", "0.36")
    with pytest.raises(HostError, match="not dev"):
        require_version("host", "dev", "0.32", "0.36")
    monkeypatch.setenv("HANDRAIL_ANY_HOST_VERSION", "1")
    require_version("host", "0.37.0rc1", "0.32", "0.36")


def test_patches_apply_once_and_never_miss_in_silence():
    def double(original):
        return 2 * original()

    host = SimpleNamespace(answer=lambda: 21)
    wrap(host, "answer", double)
    wrap(host, "answer", double)
    assert host.answer() == 42
    with pytest.raises(HostError, match="renamed"):
        wrap(host, "renamed", double)


@pytest.mark.parametrize(
    ("kind", "source", "valid", "invalid"),
    [
        ("json_schema", '{"type": "array", "uniqueItems": true}', "[1,2]", "[1,1]"),
        ("json_schema", '{"const": 0.1234567890123456789012}', "0.1234567890123456789012", "0.1"),
        ("grammar", 'start: %json {"type": "array", "uniqueItems": true}', "[1,2]", "[1,1]"),
        ("regex", "a.b", "a-b", "a\nb"),
    ],
)
def test_a_framed_answer_keeps_its_exact_meaning(kind, source, valid, invalid):
    frame = {"type": "tag", "begin": "<", "content": EMBEDDED, "end": ">"}
    framed = BACKEND.frame(BACKEND.compile(kind, source), {"format": frame})
    assert framed.matcher().accept_text(f"<{valid}>")
    assert not framed.matcher().accept_text(f"<{invalid}>")


@pytest.mark.parametrize(
    ("kind", "source", "takes_it", "shows_it"),
    [
        ("regex", r"\<late>", True, True),
        ("grammar", r'root ::= "\u003clate>"', True, True),
        ("structural_tag", NULL_SCHEMA, True, False),
        ("regex", ".*", False, False),
        ("choice", ["<late>"], False, False),
    ],
)
def test_a_marker_matches_as_text_in_grammars_written_for_it(kind, source, takes_it, shows_it):
    grammar = BACKEND.compile(kind, source)
    assert (300 in allowed(RequestGuard(grammar)), needs_markers_shown(grammar)) == (
        takes_it,
        shows_it,
    )
    assert 300 not in allowed(RequestGuard(BACKEND.frame(grammar, {"format": EMBEDDED})))
