"""Bad requests, each limit at and just past its value, and access."""

import json
import socket
from dataclasses import fields as dataclass_fields
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from asking import (
    CHAT,
    ENDLESS,
    KEY,
    PACED_SEED,
    SMALL_LIMITS,
    TEXT,
    ask,
    chat_body,
    open_request,
    post,
    refusal,
    schema_format,
    tool,
)
from serving import wait_for

from handrail.cli import main
from handrail.limits import Limits


def user(content):
    return [{"role": "user", "content": content}]


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"top_p": float("nan")}, "top_p"),
        ({"metadata": {"a": [float("-inf")]}}, "metadata.a[0]"),
        ({"temperature": 10**400}, "temperature"),
        ({"temperature": "hot"}, "temperature"),
        ({"n": True}, "n"),
        ({"seed": 2**64}, "seed"),
        ({"max_completion_tokens": -1}, "max_completion_tokens"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"logprobs": True, "top_logprobs": -1}, "top_logprobs"),
        ({"stop": ["a", {"str": 1}]}, "stop[1]"),
        ({"stop_regex": "[a-"}, "stop_regex"),
        ({"logit_bias": {"\ud800": 1}}, "logit_bias.\\ud800"),
        ({"messages": []}, "messages"),
        ({"messages": None}, "messages"),
        ({"messages": [{"content": "a"}]}, "messages[0].role"),
        ({"messages": user("half \ud83d")}, "messages[0].content"),
        ({"messages": user([{"type": "text", "text": 1}])}, "messages[0].content[0].text"),
        ({"messages": user("word " * 9000)}, "messages"),
        ({"regex": "(a"}, "regex"),
        ({"choice": []}, "choice"),
        ({"lark": "start: gone"}, "lark"),
        ({"regex": "a", "choice": ["a"]}, "choice"),
        ({"whitespace": "loose"}, "whitespace"),
        ({"response_format": {"type": "hologram"}}, "response_format"),
        ({"response_format": {"type": "json_schema"}}, "response_format.json_schema"),
        ({"response_format": schema_format(None)}, "response_format.json_schema.schema"),
        ({"response_format": schema_format("")}, "response_format"),
        ({"response_format": schema_format(False)}, "response_format"),
        ({"structured_outputs": {"regex": "(a"}}, "structured_outputs.regex"),
        (
            {"structured_outputs": {"whitespace_pattern": " "}},
            "structured_outputs.whitespace_pattern",
        ),
        (
            {"tools": [tool("a"), tool("b", {"$ref": "#/gone"})], "tool_choice": "required"},
            "tools[1].function.parameters",
        ),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"thinking": {"type": "sometimes"}}, "thinking.type"),
        ({"chat_template_kwargs": {"chat_template": "a"}}, "chat_template_kwargs"),
        ({"chat_template": "a"}, "chat_template"),
        ({"bad_words": ["a"]}, "bad_words"),
    ],
)
def test_a_bad_field_is_named_before_a_stream_opens(tiny, fields, param):
    before = tiny.metric("prompt_tokens_total")
    error = refusal(post(tiny, stream=True, **fields))
    assert (error["param"], error["type"]) == (param, "invalid_request_error")
    assert tiny.metric("prompt_tokens_total") == before


@pytest.mark.parametrize(
    "raw",
    [b"", b"{", b"[]", b"null", b'{"a": "\xff"}', b"[" * 100_000, b'{"n": %b}' % (b"9" * 5000)],
    ids=lambda raw: repr(raw[:12]),
)
def test_a_body_that_is_no_json_object_is_refused(tiny, raw):
    assert refusal(tiny.http.post(CHAT, content=raw))["message"]


def test_nul_is_ordinary_text(tiny):
    assert ask(tiny, messages=user("a\0b"), stop="\0", user="\0")["usage"]["completion_tokens"]


def test_unknown_routes_and_methods_get_the_error_shape(tiny):
    assert refusal(tiny.http.get("/v1/nothing"), 404)["type"] == "not_found_error"
    response = tiny.http.get(CHAT)
    assert refusal(response, 405) and response.headers["allow"] == "POST"


def test_an_error_does_not_repeat_a_huge_request(tiny):
    response = post(tiny, metadata={"k" * 100_000: float("nan")})
    assert refusal(response) and len(response.content) < 3000


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


def padded_to(size):
    return {"user": "u" * (size - len(json.dumps(chat_body(user=""))))}


def with_values(count):
    return {"user": "," * (count - sum(map(json.dumps(chat_body(user="")).count, ",[{")))}


SIZED = {
    "body_bytes": (padded_to, None, 413),
    "json_values": (with_values, None, 413),
    "json_nesting": (lambda size: {"metadata": nested(size - 1)}, "metadata", 400),
    "grammar_bytes": (lambda size: {"json_schema": "{}".ljust(size)}, "json_schema", 400),
    "grammar_nesting": (lambda size: {"regex": "(" * size + "a" + ")" * size}, "regex", 400),
    "sequences": (lambda size: {"n": size}, "n", 400),
    "logprobs": (lambda size: {"logprobs": True, "top_logprobs": size}, "top_logprobs", 400),
    "stop_strings": (lambda size: {"stop": list("abcdef"[:size])}, "stop", 400),
    "stop_string_chars": (lambda size: {"stop_regex": "a" * size}, "stop_regex", 400),
    "stop_token_ids": (lambda size: {"stop_token_ids": [*range(size)]}, "stop_token_ids", 400),
    "messages": (lambda size: {"messages": user("a") * size}, "messages", 400),
    "tools": (lambda size: {"tools": [tool(f"t{i}") for i in range(size)]}, "tools", 400),
}


@pytest.mark.parametrize("limit", SIZED)
def test_each_limit_admits_its_value_and_refuses_one_more(guarded, limit):
    make, param, status = SIZED[limit]
    size = SMALL_LIMITS[limit]
    ask(guarded, **make(size))
    error = refusal(post(guarded, **make(size + 1)), status)
    assert error["param"] == param
    assert str(size) in error["message"]


def test_the_logprobs_of_a_whole_reply_are_limited(guarded):
    fields = {"n": 8, "logprobs": True, "top_logprobs": 19, "regex": "a"}
    most = SMALL_LIMITS["reply_logprobs"] // (8 * 20)
    ask(guarded, max_tokens=most, **fields)
    assert "reply-logprobs" in refusal(post(guarded, max_tokens=most + 1, **fields))["message"]


@pytest.mark.parametrize("path", [CHAT, "/v1/check"])
def test_a_costly_schema_gets_the_whole_work_limit_and_no_more(guarded, path):
    def schema(gap):
        """Telling these patterns apart takes 2**gap states."""
        first, second = f"^[ab]*a[ab]{{{gap}}}$", f"^[ab]*a[ab]{{{gap - 1}}}[ab]$"
        return {
            "anyOf": [
                {"type": "null"},
                {"type": "string", "pattern": first, "not": {"pattern": second}},
            ]
        }

    ask(guarded, path, json_schema=schema(10))  # Too much for the quick lane.
    error = refusal(post(guarded, path, json_schema=schema(40)))
    assert error["param"] == "json_schema"
    assert "compile_work" in error["message"]


def test_the_context_is_a_limit(tiny):
    assert "warnings" not in ask(tiny, TEXT, prompt=[5] * 100, max_tokens=8092, regex="a")
    reply = ask(tiny, TEXT, prompt=[[5] * 8190, [5]], max_tokens=5, ignore_eos=True)
    assert [choice["finish_reason"] for choice in reply["choices"]] == ["length"] * 2
    assert reply["usage"]["completion_tokens"] == 2 + 5
    assert reply["warnings"][0].startswith("max_tokens was lowered to 2")
    for path, param, value in [
        (TEXT, "prompt", [5] * 8192),
        (TEXT, "prompt", "a" * 2_000_000),
        (CHAT, "messages", user("word " * 9000)),
        (CHAT, "messages", user("a" * 2_000_000)),
    ]:
        error = refusal(post(tiny, path, **{param: value}))
        assert (error["param"], error["code"]) == (param, "context_length_exceeded")
        assert "prompt is too long" in error["message"]


def test_headers_without_end_are_refused(tiny):
    with socket.create_connection(("127.0.0.1", tiny.port)) as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\nLong: ".ljust(Limits().header_bytes + 1, b"a"))
        assert connection.recv(100).startswith(b"HTTP/1.1 400")


def test_a_chunked_body_is_limited_too(guarded):
    response = guarded.http.post(CHAT, content=iter([b" " * 50_000] * 5))
    assert "body-bytes" in refusal(response, 413)["message"]


def test_a_body_that_stops_arriving_times_out(guarded):
    with open_request(guarded, {}, length=100) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 408")


def test_a_full_queue_is_a_429(guarded):
    with open_request(guarded, chat_body(n=8, seed=PACED_SEED, **ENDLESS)):
        wait_for(lambda: guarded.metric("sequences") == 8)
        ask(guarded, n=2)
        response = post(guarded, n=3)
        assert "queue-length" in refusal(response, 429)["message"]
        assert response.headers["retry-after"] == "1"
    wait_for(lambda: guarded.metric("sequences") == 0)


def test_the_manual_gives_every_limits_default():
    page = (Path(__file__).parents[2] / "docs/guarantees.md").read_text("utf-8")
    for name, value in vars(Limits()).items():
        shown = f"{value >> 20} MiB" if name.endswith("bytes") else f"{value:,}"
        assert f"| `{name}` | {shown} |" in page


def test_every_limit_has_a_flag(capsys):
    with pytest.raises(SystemExit):
        main(["serve", "--help"])
    text = capsys.readouterr().out
    assert all(f"--limit-{f.name.replace('_', '-')} " in text for f in dataclass_fields(Limits))


@pytest.mark.parametrize(
    "path", ["/", "/v1/models", "/metrics", "/openapi.json", "/playground/__init__.py", CHAT]
)
def test_the_key_guards_everything_but_health(guarded, path):
    with httpx.Client(base_url=guarded.url, trust_env=False) as client:
        assert client.get("/health").status_code == 200
        for wrong in ("", "Bearer", f"Bearer {KEY}x", f"Basic {KEY}", b"Bearer \xff"):
            assert client.get(path, headers={"authorization": wrong}).status_code == 401
        assert client.get(path, headers={"authorization": f"bearer {KEY}"}).status_code != 401
        assert client.get(path, headers={"x-api-key": KEY}).status_code != 401


def test_without_a_key_only_our_own_page_may_call(tiny):
    def status(origin, host=f"127.0.0.1:{tiny.port}", site="same-site"):
        headers = {"origin": origin, "host": host, "sec-fetch-site": site}
        return tiny.http.get("/v1/models", headers=headers).status_code

    assert status(tiny.url) == 200
    assert status("http://site.example") == status("null") == status("http://127.0.0.1:1") == 403
    assert status("http://site.example", host="site.example", site="same-origin") == 403
    assert status("http://localhost:1", site="same-origin") == 200  # behind a proxy


def test_pages_of_an_allowed_origin_may_call_and_read_errors(tiny, guarded):
    page = {"origin": "https://app.example"}
    asking = {
        "access-control-request-method": "POST",
        "access-control-request-headers": "x-api-key",
    }
    with httpx.Client(base_url=guarded.url, trust_env=False) as browser:
        assert browser.options(CHAT, headers=page | asking).status_code == 200
        other = browser.options(CHAT, headers=asking | {"origin": "https://other.example"})
        assert "access-control-allow-origin" not in other.headers
        for key, status in [("wrong", 401), (KEY, 200)]:
            reply = browser.post(
                CHAT, json=chat_body(stream=True), headers=page | {"x-api-key": key}
            )
            assert reply.status_code == status
            assert reply.headers["access-control-allow-origin"] == page["origin"]
    assert (
        "--allow-origin" in refusal(tiny.http.options(CHAT, headers=page | asking), 403)["message"]
    )


@pytest.mark.parametrize(
    ("flags", "hint"),
    [
        (["--host", "0.0.0.0"], "--allow-open-access"),
        (["--allow-origin", "*"], "any web page"),
        (["--api-key", ""], "is empty"),
    ],
)
def test_an_open_server_needs_saying_so(flags, hint, capsys, monkeypatch):
    monkeypatch.delenv("HANDRAIL_API_KEY", raising=False)
    monkeypatch.setattr("handrail.server.launch.serve", pytest.fail)
    assert main(["serve", *flags]) == 1
    assert hint in capsys.readouterr().err


def test_windows_is_refused_in_one_line(capsys, monkeypatch):
    monkeypatch.setattr("handrail.cli.serve.sys", SimpleNamespace(platform="win32"))
    assert main(["serve"]) == 1
    assert "WSL" in capsys.readouterr().err


def test_a_port_in_use_is_reported_at_once(tiny, capsys):
    assert main(["serve", tiny.model, "--port", str(tiny.port)]) == 1
    assert "cannot listen" in capsys.readouterr().err


def test_logs_hold_request_ids_and_nothing_that_a_client_wrote(guarded):
    secret = "tangerine"
    guarded.http.get(f"/{secret}?{secret}")
    post(guarded, messages=user(secret), regex=f"({secret}", **{secret: float("nan")})
    request_id = post(guarded, messages=user(secret), regex=secret).headers["x-request-id"]
    wait_for(lambda: f"{request_id} {CHAT} 200" in guarded.log())
    assert secret not in guarded.log() + guarded.http.get("/metrics").text
    assert KEY not in guarded.log()


def test_metrics_count_refusals_by_field_and_work_by_kind(tiny):
    samples = [
        'refusals_total{field="min_p"}',
        'choices_total{finish_reason="stop"}',
        f'requests_total{{route="{CHAT}",status="200"}}',
        "mask_seconds_count",
        "compile_seconds_count",
        "first_token_seconds_count",
    ]
    before = [tiny.metric(sample) for sample in samples]
    post(tiny, min_p=2)
    ask(tiny, regex="[ab]")
    assert [tiny.metric(sample) - 1 for sample in samples] == before
    assert tiny.metric("grammar_cache_misses_total") > 0
