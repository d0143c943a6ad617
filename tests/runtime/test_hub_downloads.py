"""`repo:Q4_K_M`, through the hub's real client, against a stand-in for the hub on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from huggingface_hub import constants, hf_api
from test_runtime_formats import SHAPE, error_of, write_gguf
from tiny_models import save_model

from handrail.runtime.messages import ModelError
from handrail.runtime.models.source import loading, locate

REPO, COMMIT = "someone/tiny-GGUF", "1" * 40
NAMES = [
    "README.md",
    "mmproj-tiny-Q4_K_M.gguf",
    "tiny-Q4_K_M.gguf",
    "tiny-Q4_K_XL.gguf",
    "tiny-UD-Q4_K_XL.gguf",
    "tiny-BF16.gguf",
    "small/tiny.f16.gguf",
    "Q8_0/tiny-Q8_0-00001-of-00002.gguf",
    "Q8_0/tiny-Q8_0-00002-of-00002.gguf",
]


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path, content = urlsplit(self.path).path, self.server.content
        name = path.partition("/resolve/")[2].partition("/")[2]
        if path.startswith(f"/api/models/{REPO}/tree/"):
            entry = {"type": "file", "size": len(content), "oid": COMMIT}
            self.answer(200, json.dumps([entry | {"path": each} for each in NAMES]).encode())
        elif path.startswith(f"/api/models/{REPO}"):
            self.answer(200, json.dumps({"id": REPO, "sha": COMMIT}).encode())
        elif path.startswith(f"/{REPO}/") and name in NAMES:
            self.server.fetched += [name] * (self.command == "GET")
            self.answer(200, content, ETag=f'"{hashlib.sha256(name.encode()).hexdigest()}"')
        else:
            code = "EntryNotFound" if REPO in path else "RepoNotFound"
            self.answer(404, b"", **{"X-Error-Code": code})

    do_HEAD = do_GET

    def answer(self, status, body, **headers):
        self.send_response(status)
        for name, value in {
            "Content-Length": len(body),
            "X-Repo-Commit": COMMIT,
            **headers,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.content, server.fetched = b"GGUF", []
        url = f"http://127.0.0.1:{server.server_port}"
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(hf_api.api, "endpoint", url)
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_one_file_is_fetched_and_runs_and_then_needs_no_hub(hub, tmp_path, monkeypatch):
    model = save_model(tmp_path / "checkpoint", **SHAPE)
    hub.content = write_gguf(tmp_path / "a.gguf", model).read_bytes()
    assert error_of(f"{REPO}:Q4_K_M", model) < 1e-3
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert error_of(f"{REPO}:q4_k_m", model) < 1e-3
    assert hub.fetched == ["tiny-Q4_K_M.gguf"]


@pytest.mark.parametrize(
    ("choice", "name"),
    [
        ("F16", "small/tiny.f16.gguf"),
        ("UD-Q4_K_XL", "tiny-UD-Q4_K_XL.gguf"),
        ("tiny-Q4_K_XL.gguf", "tiny-Q4_K_XL.gguf"),
    ],
)
def test_a_file_is_chosen_by_the_end_of_its_name(hub, choice, name):
    assert locate(f"{REPO}:{choice}").gguf.as_posix().endswith(name)
    assert hub.fetched == [name]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (f"{REPO}:Q2_K", "no Q2_K GGUF file; it has .*tiny-Q4_K_M"),
        (f"{REPO}:Q4_K_XL", "name one of its files"),
        (f"{REPO}:Q8_0", "llama-gguf-split"),
        (REPO, "name a quantisation"),
        ("someone/absent:Q4_K_M", "404"),
    ],
)
def test_a_bad_choice_is_one_line_and_fetches_nothing(hub, name, message):
    with pytest.raises(ModelError, match=message) as refusal:
        locate(name)
    assert "\n" not in str(refusal.value) and not hub.fetched


def test_what_a_library_prints_while_loading_is_no_output(capsys):
    with loading("a model"):
        print("a banner")
    assert capsys.readouterr() == ("", "a banner\n")
