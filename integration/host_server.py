"""Starts a host's server on loopback, and holds the tests that every such server must pass."""

import json
import os
import re
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import cases
import pytest
import requests

SITE = Path(__file__).parent / "site"
START_SECONDS = 1200
# Head counts that two ranks can share, for use with random weights.
SHARDABLE = json.dumps(
    {"num_attention_heads": 8, "num_key_value_heads": 2, "hidden_size": 512, "num_hidden_layers": 2}
)


class Server:
    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}"
        self.takes_logit_bias = True

    def post(self, prompt="Describe Ada, who is 36.", **fields):
        if "logit_bias" in fields and not self.takes_logit_bias:
            pytest.skip("this server refuses logit_bias")
        body = {"model": "test", "messages": [{"role": "user", "content": prompt}]}
        body |= {"max_tokens": 300, "temperature": 0} | fields
        return requests.post(f"{self.url}/v1/chat/completions", json=body, timeout=600)

    def choice(self, *args, **fields):
        response = self.post(*args, **fields)
        assert response.status_code == 200, response.text
        return response.json()["choices"][0]

    def text(self, *args, **fields):
        choice = self.choice(*args, **fields)
        assert choice["finish_reason"] == "stop", choice
        return choice["message"]["content"]

    def streamed_text(self, **fields):
        lines = self.post(stream=True, **fields).text.splitlines()
        events = [json.loads(line[5:]) for line in lines if line.startswith("data: {")]
        assert events[-1]["choices"][0]["finish_reason"] == "stop", events[-1]
        return "".join(event["choices"][0]["delta"].get("content") or "" for event in events)

    def is_up(self):
        with suppress(requests.RequestException):
            return requests.get(f"{self.url}/health", timeout=60).ok
        return False


@contextmanager
def serve(command, log, environment, sites=()):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    path = [str(SITE / name) for name in ("faults", *sites)] + [os.environ.get("PYTHONPATH", "")]
    with log.open("w") as output:
        process = subprocess.Popen(
            [*command, "--host", "127.0.0.1", "--port", str(port), "--served-model-name", "test"],
            env=os.environ | environment | {"PYTHONPATH": os.pathsep.join(filter(None, path))},
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        server, deadline = Server(port), time.monotonic() + START_SECONDS
        while not server.is_up():
            if process.poll() is not None or time.monotonic() > deadline:
                pytest.fail(f"the server did not start; see {log}:\n{log.read_text()[-4000:]}")
            time.sleep(2)
        yield server
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(30)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def json_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


class ServerContract:
    """A subclass says, in `constrained`, how its host spells a regex or a grammar."""

    @pytest.mark.parametrize("name", cases.SCHEMAS)
    def test_json_schema(self, server, name):
        schema = cases.SCHEMAS[name]
        text = server.text("Repeat this: [1, 1, 1, 1]", response_format=json_format(schema))
        cases.assert_valid(text, schema)

    def test_json_object(self, server):
        choice = server.choice(response_format={"type": "json_object"}, max_tokens=12)
        assert choice["message"]["content"].lstrip().startswith("{")

    @pytest.mark.parametrize(
        ("kind", "source"),
        [
            ("regex", r"(yes|no) \d{2}"),
            ("grammar", 'root ::= ("yes" | "no") " " [0-9] [0-9]'),
            ("grammar", 'start: ("yes" | "no") " " /[0-9]{2}/'),
        ],
    )
    def test_regex_ebnf_and_lark(self, server, kind, source):
        assert re.fullmatch(r"(yes|no) \d\d", server.text(**self.constrained(kind, source)))

    def test_structural_tag(self, server):
        cases.assert_tagged(server.text(response_format=cases.TAG))

    def test_tool_call(self, server):
        parameters = {"type": "object", "properties": {"order": cases.UNIQUE}}
        parameters |= {"required": ["order"], "additionalProperties": False}
        tool = {"name": "shuffle", "parameters": parameters, "strict": True}
        choice = server.choice(
            tools=[{"type": "function", "function": tool}],
            tool_choice={"type": "function", "function": {"name": "shuffle"}},
            parallel_tool_calls=False,
        )
        call = choice["message"]["tool_calls"][0]["function"]
        assert call["name"] == "shuffle"
        cases.assert_valid(call["arguments"], parameters)

    def test_a_bad_schema_is_a_400_that_says_where(self, server):
        schema = {"properties": {"a": {"type": "string", "pattern": "("}}, "required": ["a"]}
        response = server.post(response_format=json_format(schema))
        assert response.status_code == 400
        assert "/properties/a/pattern" in response.text

    def test_a_null_schema_in_a_tag_is_served(self, server):
        assert server.post(response_format=cases.NULL_SCHEMA_TAG, max_tokens=8).status_code == 200

    @pytest.mark.parametrize("min_tokens", [0, 3])
    @pytest.mark.parametrize("stop_id", [-1, 10**6])
    def test_a_stray_stop_id_is_a_400(self, server, stop_id, min_tokens):
        for fields in {}, self.constrained("regex", "yes"):
            response = server.post(stop_token_ids=[stop_id], min_tokens=min_tokens, **fields)
            assert response.status_code == 400, response.text
            assert "stop_token_ids" in response.text

    def test_a_requests_own_stop_id_ends_only_a_complete_text(self, server):
        fields = self.constrained("regex", "[0-9]{5,40}")
        choice = server.choice(stop_token_ids=[9], logit_bias={"9": 100}, **fields)
        assert choice["finish_reason"] == "stop"
        assert re.fullmatch("[0-9]{5}", choice["message"]["content"])

    def test_stops_cannot_cut_json_short(self, server):
        comma = 28
        fields = {"stop": [","], "stop_token_ids": [comma]}
        text = server.text(response_format=json_format(cases.UNIQUE), **fields)
        cases.assert_valid(text, cases.UNIQUE)

    def test_a_stop_string_cannot_cut_a_pattern_short(self, server):
        assert server.text(stop=[","], **self.constrained("regex", "yes, no")) == "yes, no"

    @pytest.mark.parametrize("stream", [False, True])
    def test_a_stop_string_ends_the_free_text_but_not_the_call(self, server, stream):
        call = {"type": "const_string", "value": "<call>a, b</call> so"}
        elements = [call, {"type": "regex", "pattern": "(,x{20})?"}]
        tag = {"type": "structural_tag", "format": {"type": "sequence", "elements": elements}}
        fields = {"response_format": tag, "stop": [","], "logit_bias": {str(cases.EOS): -100}}
        text = server.streamed_text(**fields) if stream else server.text(**fields)
        assert text == call["value"]

    def test_a_pattern_takes_a_marker_as_its_token(self, server):
        fields = self.constrained("regex", r"<\|im_start\|>[0-9]") | {"logit_bias": {"1": 100}}
        reply = server.post(**fields).json()
        assert re.fullmatch(r"<\|im_start\|>[0-9]", reply["choices"][0]["message"]["content"])
        assert reply["usage"]["completion_tokens"] == 3

    def test_the_grammar_outranks_min_tokens(self, server):
        assert server.text(min_tokens=30, **self.constrained("regex", "yes")) == "yes"

    def test_min_tokens_holds_where_the_grammar_allows(self, server):
        fields = self.constrained("regex", "[0-9]{1,40}") | {"logit_bias": {str(cases.EOS): 100}}
        assert len(server.text(min_tokens=6, **fields)) == 6

    def test_a_batch_outlives_its_finished_and_its_faulty_members(self, server):
        with ThreadPoolExecutor(8) as pool:
            free = pool.submit(server.choice, max_tokens=30, ignore_eos=True)
            digits = [
                pool.submit(server.text, **self.constrained("regex", f"[0-9]{{{count}}}"))
                for count in (1, 8, 30)
            ]
            overrun = pool.submit(
                server.post, max_tokens=10, ignore_eos=True, **self.constrained("regex", "a")
            )
            faulty = pool.submit(server.post, **self.constrained("regex", cases.FAULTY_REGEX))
        assert faulty.result().status_code == 500, faulty.result().text
        assert overrun.result().status_code == 200
        assert free.result()["finish_reason"] == "length"
        assert [len(text.result()) for text in digits] == [1, 8, 30]
        assert server.is_up()
