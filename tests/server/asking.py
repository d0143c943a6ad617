"""Requests and readers that the server's tests share."""

import json
import socket

CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
KEY = "correct-horse"
CRASH_SEED, PACED_SEED = 7001, 7002  # See faults/sitecustomize.py.
SMALL_LIMITS = {
    "connections": 40,
    "stored_response_bytes": 20_000,
    "body_bytes": 200_000,
    "json_nesting": 20,
    "json_values": 20_000,
    "grammar_bytes": 20_000,
    "grammar_nesting": 30,
    "compile_work": 1_500_000,
    "sequences": 8,
    "logprobs": 19,
    "reply_logprobs": 1_000_000,
    "stop_strings": 3,
    "stop_string_chars": 10,
    "stop_token_ids": 3,
    "messages": 5,
    "tools": 2,
    "queue_length": 10,
    "slow_requests": 2,
    "stall_seconds": 2,
}
MESSAGES = [{"role": "user", "content": "Name a colour."}]
FLAG = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}
ENDLESS = {"max_tokens": 6000, "ignore_eos": True}


def chat_body(**fields):
    return {"messages": MESSAGES, "max_tokens": 24, "temperature": 0} | fields


def schema_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "out", "schema": schema}}


def tool(name, parameters=FLAG):
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def post(server, path=CHAT, **fields):
    """Python's encoder, unlike the client's, writes NaN and lone surrogates."""
    body = chat_body(**fields) if path == CHAT else fields
    return server.http.post(path, content=json.dumps(body))


def ask(server, path=CHAT, **fields):
    response = post(server, path, **fields)
    assert response.status_code == 200, response.text
    return response.json()


def answer(server, **fields):
    """The content of a reply that must have finished."""
    [choice] = ask(server, **fields)["choices"]
    assert choice["finish_reason"] == "stop"
    return choice["message"]["content"]


def refusal(response, status=400):
    assert response.status_code == status, response.text
    return response.json()["error"]


def chunks(lines):
    return (json.loads(line[6:]) for line in lines if line.startswith("data: {"))


def streamed(server, path=CHAT, **fields):
    response = post(server, path, stream=True, **fields)
    assert response.text.endswith("data: [DONE]\n\n"), response.text[-500:]
    return list(chunks(response.text.splitlines()))


def open_request(server, body, length=None):
    """Send a request, and leave its reply unread."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.connect(("127.0.0.1", server.port))
    payload = json.dumps(body).encode()
    head = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {KEY}\r\n"
    head += f"Content-Length: {length or len(payload)}\r\n\r\n"
    connection.sendall(head.encode() + payload)
    return connection
