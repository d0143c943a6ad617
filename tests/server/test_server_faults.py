"""Faults, deaths and rude clients, each beside a bystander whose greedy output must not change."""

import os
import select
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import httpx
import pytest
from asking import (
    CHAT,
    CRASH_SEED,
    ENDLESS,
    PACED_SEED,
    SMALL_LIMITS,
    answer,
    ask,
    chat_body,
    chunks,
    open_request,
    post,
    refusal,
    tool,
)
from serving import wait_for

LONG = {"max_tokens": 120, "regex": "([a-zé]{1,9} ){99}", "stop": "never said"}


@contextmanager
def bystander(server):
    """A stream that is under way when the block starts, and must end as it would have alone."""
    alone = ask(server, **LONG)["choices"][0]["message"]["content"]
    body = chat_body(stream=True, seed=PACED_SEED, **LONG)
    with server.http.stream("POST", CHAT, json=body) as response:
        parts = chunks(response.iter_lines())
        seen = [next(parts) for _ in range(3)]
        yield
        seen += parts
    assert "".join(part["choices"][0]["delta"].get("content", "") for part in seen) == alone


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return bool(state.strip()) and b"Z" not in state


def test_an_exception_while_compiling_fails_that_request_alone(guarded):
    with bystander(guarded):
        response = post(guarded, regex="break the compiler")
    assert response.headers["x-request-id"] in refusal(response, 500)["message"]
    assert "ZeroDivisionError" in guarded.log()
    assert "break the compiler" not in guarded.log()


def test_an_exception_in_the_parser_fails_that_request_alone(guarded):
    with bystander(guarded):
        whole = post(guarded, regex="§[a-z]{99}", n=2)
        *_, last = chunks(post(guarded, regex="[a-z]§", stream=True).text.splitlines())
    assert refusal(whole, 500)["type"] == last["error"]["type"] == "server_error"
    assert guarded.metric("sequences") == 0


def test_a_pattern_whose_masks_are_past_the_work_limit_is_refused_before_it_runs(guarded):
    # Each of these letters in a token leads to a state never seen before.
    options = (f"{letter}.{{{20 + at}}}" for at, letter in enumerate("etaoinshrdlu"))
    pattern = f"[0-9]{{20}}\n.*({'|'.join(options)})#"
    with bystander(guarded):
        error = refusal(post(guarded, regex=pattern, stream=True))
    assert error["param"] == "regex" and "_work" in error["message"]
    assert guarded.metric("sequences") == 0


def test_slow_compiles_hold_up_nobody_and_cannot_pile_up(guarded, gate_file):
    with ThreadPoolExecutor(3) as pool:
        slow = [pool.submit(post, guarded, regex="wait for the gate") for _ in range(3)]
        try:
            [refused] = wait_for(lambda: [each for each in slow if each.done()])
            assert "slow-requests" in refusal(refused.result(), 429)["message"]
            assert answer(guarded, regex="quick") == "quick"
            assert answer(guarded, regex="large", user="u" * 100_000) == "large"
        finally:
            gate_file.touch()
    assert sorted(each.result().status_code for each in slow) == [200, 200, 429]


def test_a_compile_stops_when_its_client_leaves(guarded, gate_file):
    spinning = gate_file.with_name("spinning")
    with open_request(guarded, chat_body(regex="compile without end")):
        wait_for(spinning.exists)
    wait_for(lambda: not spinning.exists())
    assert guarded.metric("sequences") == 0


def test_silent_connections_give_way_and_a_running_reply_does_not(guarded):
    address, most = ("127.0.0.1", guarded.port), SMALL_LIMITS["connections"]
    with bystander(guarded), ExitStack() as stack:
        silent = [stack.enter_context(socket.create_connection(address)) for _ in range(3 * most)]
        assert httpx.get(f"{guarded.url}/health", trust_env=False).status_code == 200
        closed, _, _ = select.select(silent, [], [], 0)
        assert len(closed) >= 2 * most


def test_headers_that_trickle_in_run_out_of_time(guarded):
    with socket.create_connection(("127.0.0.1", guarded.port)) as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\nSlow: ")
        wait_for(lambda: select.select([connection], [], [], 0.2)[0] or not connection.send(b"a"))


def test_a_slow_compile_in_the_parser_holds_up_nobody(guarded, gate_file):
    def call(name):  # This choice spells a call, so the parser must check it against the tool.
        text = f'<tool_call>\n{{"name": "{name}", "arguments": {{}}}}\n</tool_call>'
        fields = {"choice": [text], "tools": [tool(name, {})], "max_tokens": 99, "n": 2}
        return [choice["finish_reason"] for choice in ask(guarded, **fields)["choices"]]

    compiling = gate_file.with_name("compiling")
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(call, "gated")
        wait_for(compiling.exists)
        assert answer(guarded, regex="quick") == "quick"
        assert call("other") == ["tool_calls"] * 2
        assert not slow.done()
        wait_for(lambda: compiling.unlink(missing_ok=True) or slow.done())
    assert slow.result() == ["tool_calls"] * 2


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_slots(guarded, stream):
    finished = guarded.metric('choices_total{finish_reason="length"}')
    with open_request(guarded, chat_body(n=2, stream=stream, seed=PACED_SEED, **ENDLESS)):
        wait_for(lambda: guarded.metric("sequences_running") == 2)
    wait_for(lambda: guarded.metric("sequences") == guarded.metric("sequences_running") == 0)
    assert guarded.metric('choices_total{finish_reason="length"}') == finished


def test_a_client_that_stops_reading_frees_its_slots(guarded):
    finished = guarded.metric('choices_total{finish_reason="length"}')
    body = chat_body(n=8, stream=True, logprobs=True, top_logprobs=19, seed=PACED_SEED, **ENDLESS)
    with open_request(guarded, body):
        wait_for(lambda: guarded.metric("sequences") == 8)
        wait_for(lambda: guarded.metric("sequences") == 0)
    assert guarded.metric('choices_total{finish_reason="length"}') == finished


def test_requests_resume_when_the_model_process_is_killed(guarded):
    with bystander(guarded):
        os.kill(guarded.model_pid, signal.SIGKILL)
        wait_for(lambda: guarded.http.get("/health").status_code == 503)
        assert answer(guarded, regex="sent while it was down") == "sent while it was down"
    assert guarded.http.get("/health").json() == {"status": "ok"}


def test_a_request_that_kills_the_model_process_twice_is_dropped(guarded):
    restarts = guarded.metric("model_restarts_total")
    with bystander(guarded):
        error = refusal(post(guarded, seed=CRASH_SEED, ignore_eos=True), 500)
    assert "died repeatedly" in error["message"]
    assert guarded.metric("model_restarts_total") == restarts + 2


def test_sigterm_drains_then_fails_what_is_left_and_leaves_no_child(serve, tiny_model):
    server = serve(tiny_model, "--threads=1", "--limit-drain-seconds=4", "--max-running=2")
    with ThreadPoolExecutor(2) as pool:
        os.kill(server.model_pid, signal.SIGSTOP)
        short = pool.submit(post, server, regex="done")
        wait_for(lambda: server.metric("sequences") == 1)
        endless = pool.submit(post, server, n=128, **ENDLESS)
        wait_for(lambda: server.metric("sequences") == 129)
        for pid in (server.pid, server.model_pid):  # As a service manager does.
            os.kill(pid, signal.SIGTERM)
        wait_for(lambda: "draining" in server.log())
        os.kill(server.model_pid, signal.SIGCONT)
        assert short.result().json()["choices"][0]["message"]["content"] == "done"
        assert "shutting down" in refusal(endless.result(), 503)["message"]
    assert server.process.wait() == 0
    assert not is_running(server.model_pid)


def test_the_model_process_does_not_outlive_a_killed_server(serve, tiny_model):
    server = serve(tiny_model, "--threads=1")
    with open_request(server, chat_body(n=8, **ENDLESS)):
        wait_for(lambda: server.metric("sequences_running"))
        assert is_running(server.model_pid)
        server.process.kill()
        wait_for(lambda: not is_running(server.model_pid))
