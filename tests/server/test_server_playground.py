"""The playground in headless Chromium: straight from the server, and behind nginx under a path."""

import base64
import json
import os
import re
import shutil
import subprocess

import pytest
from asking import KEY, tool
from playwright.sync_api import expect, sync_playwright
from proxy import nginx
from serving import PATIENCE

expect.set_options(timeout=PATIENCE * 100)

CHAT = "**/v1/chat/completions"
PHONE, DESKTOP = {"width": 390, "height": 700}, {"width": 1280, "height": 720}
MARKUP = "<b>é</b><img src=x>"

both_ways = pytest.mark.parametrize("route", ["direct", "nginx"])


def program(name):
    found = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    if not found and not os.environ.get("CI"):
        pytest.skip(f"needs {name} on the PATH")
    assert found, f"{name} is not installed"
    return found


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture(scope="module")
def proxy_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("nginx")


@pytest.fixture(scope="module")
def proxy(proxy_folder, tiny, guarded):
    paths = {"/llm/open/": tiny.url, "/llm/keyed/": guarded.url}
    with nginx(program("nginx"), proxy_folder, paths) as url:
        yield url


@pytest.fixture
def route():
    return "direct"


@pytest.fixture
def keyed():
    return False


@pytest.fixture
def url(request, route, keyed):
    if route == "nginx":
        return f"{request.getfixturevalue('proxy')}/llm/{'keyed' if keyed else 'open'}/"
    return f"{request.getfixturevalue('guarded' if keyed else 'tiny').url}/"


@pytest.fixture(scope="module")
def tab(browser):
    """Starting a tab costs more than most of these tests."""
    return browser.new_context(permissions=["clipboard-read"]).new_page()


@pytest.fixture
def page(tab, url):
    """The page, which must end with no script error, and with no request outside its own path."""
    faults = []
    watchers = {
        "pageerror": lambda error: faults.append(error),
        "request": lambda r: r.url.startswith((url, "data:")) or faults.append(r.url),
    }
    for event, watcher in watchers.items():
        tab.on(event, watcher)
    tab.set_viewport_size(DESKTOP)
    tab.goto(url)
    yield tab
    tab.unroute_all(behavior="ignoreErrors")
    tab.evaluate("localStorage.clear(), sessionStorage.clear()")
    tab.goto("about:blank")
    for event, watcher in watchers.items():
        tab.remove_listener(event, watcher)
    assert faults == []


def write(page, source, kind=None):
    if kind:
        page.select_option("#kind", kind)
    page.fill("#source", source)


def says(page, line, text):
    expect(page.locator(f"#{line}")).to_contain_text(text)


def run(page, ending="Finished"):
    page.click("#generate")
    says(page, "summary", ending)
    return page.text_content("#output")


def copied(page, view):
    page.get_by_role("radio", name=view).check()
    page.click("#copy")
    return page.evaluate("navigator.clipboard.readText()")


def choose_task(page, name):
    page.get_by_role("radio", name=name).check()


def values(page):
    return page.eval_on_selector_all(
        "input, select, textarea", "all => all.map(each => [each.value, each.checked])"
    )


def test_every_preset_passes_its_check_and_tokens_show_how_they_came(page):
    for task in ("Tools", "Classify", "Extract", "Generate"):
        choose_task(page, task)
        for preset in reversed(page.locator("#preset option").all_text_contents()):
            page.select_option("#preset", preset)
            says(page, "verdict", re.compile(r"compiles?\.|labels\."))
    assert json.loads(run(page))["problem"] in ("broken", "late", "charged_twice")
    assert page.locator(".token.forced").count() > 5
    assert page.locator(".token.chosen").last.get_attribute("data-allowed")[0] != "0"


@both_ways
def test_edits_outlast_a_reload_and_a_change_of_preset(page):
    page.select_option("#preset", "Date")
    write(page, "mine", "choice")
    for field, text in [("prompt", "p"), ("instructions", "i"), ("limit", "7")]:
        page.fill(f"#{field}", text)
    page.check("#finish")
    edited = values(page)
    page.reload()
    assert values(page) == edited
    for _ in range(2):
        page.press("#preset", "ArrowDown")
    assert page.input_value("#source") != "mine"
    page.click("#back")
    assert values(page) == edited
    page.click("#reset")
    page.reload()
    assert page.input_value("#kind") == "regex"
    page.click("#back")
    choose_task(page, "Extract")
    choose_task(page, "Generate")
    assert values(page) == edited


@both_ways
@pytest.mark.parametrize("keyed", [True])
def test_the_key_is_judged_at_once_and_the_snippets_repeat_the_run(page, capsys, monkeypatch):
    says(page, "model", "Enter this server's API key")
    page.fill("#key", "wröng 鍵")
    says(page, "model", "The API key is wrong")
    run(page, "The API key is wrong")
    expect(page.locator("#source")).to_have_attribute("aria-invalid", "false")
    page.fill("#key", KEY)
    expect(page.locator("#model")).to_have_text("narrow")
    says(page, "verdict", "compiles")
    says(page, "summary", "accepted")

    program("curl")
    tricky = r"""{"2": true, "1": null, "it's $HOME `x` \/ \ud83d\ude00": 9007199254740993}"""
    monkeypatch.setenv("HANDRAIL_API_KEY", KEY)
    monkeypatch.setenv("no_proxy", "*")
    page.fill("#prompt", "It's\nEOF\n$(false)")
    for value in (tricky, tricky.replace("9007199254740993", "3")):
        write(page, f'{{"const": {value}}}')
        output = run(page)
        assert json.loads(output) == json.loads(value)
        curl, python = copied(page, "curl"), copied(page, "Python")
        assert KEY not in curl + python
        reply = json.loads(subprocess.run(["sh", "-c", curl], capture_output=True).stdout)
        exec(python, {})
        assert reply["choices"][0]["message"]["content"] == output == capsys.readouterr().out[:-1]


@both_ways
def test_the_output_is_copied_and_read_out_as_the_text_that_it_is(page):
    text = f"Grüße 日本語 {MARKUP}"
    write(page, text, "choice")
    assert run(page) == copied(page, "Reply") == text
    page.locator("#reply").select_text()
    assert page.evaluate("getSelection().toString()").strip() == text
    assert "".join(page.locator(".token").all_text_contents()).startswith(text)
    spoken = page.locator("#reply").aria_snapshot()
    assert f"text: {text}\n" in spoken and "Chart of" in spoken
    assert page.locator("b, img").count() == 0


@both_ways
def test_output_is_marked_old_when_the_fields_change_after_or_during_its_run(page):
    write(page, "a", "regex")
    run(page)
    write(page, "b")
    says(page, "summary", "Old output")
    write(page, "a")
    says(page, "summary", "Finished")
    held = []
    page.route(CHAT, lambda request: held.append(request))
    with page.expect_request(CHAT):
        run(page, "Running")
    page.fill("#prompt", "Another")
    held[0].continue_()
    expect(page.locator("#stop")).to_be_hidden()
    assert page.text_content("#output") == "a"
    says(page, "summary", "Old output")
    expect(page.locator("#old")).to_be_visible()


@both_ways
def test_an_error_is_still_there_after_leaving_and_coming_back(page, url):
    write(page, "a(b", "regex")
    page.goto(f"{url}health")
    page.go_back()
    says(page, "verdict", "never closed")
    assert page.input_value("#source") == "a(b"


@both_ways
def test_both_status_lines_and_the_marked_place_stay_in_view(page):
    write(page, r"(\n[a-z]){90}", "regex")
    run(page)
    write(page, '{\n\t\t\t"' + "long " * 40 + '":\t1 ?' + " x" * 60, "json_schema")
    says(page, "verdict", "not JSON")
    assert page.text_content("#place mark") == "?"
    for size in (DESKTOP, PHONE):
        page.set_viewport_size(size)
        for top in (0, 9999):
            page.evaluate(f"scrollTo(0, {top})")
            for part in ("#verdict", "#summary", "#place mark", "#generate"):
                expect(page.locator(part)).to_be_in_viewport(ratio=1)
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]


@both_ways
def test_each_kind_of_error_leads_to_its_place(page):
    bad_tools = [tool("a"), tool("b", {"properties": {"x": {"pattern": "("}}})]
    cases = [
        ("Generate", "ebnf", "root ⟨=⟩ 'a'", "::="),
        ("Generate", "lark", 'start ::⟨=⟩ "a"', "EBNF"),
        ("Generate", "ebnf", 'root ::= "a"\n\t| "😀" ⟨m⟩issing', "not defined"),
        ("Generate", "regex", "😀😀⟨(⟩a", "never closed"),
        ("Extract", None, '{"type": "object", "anyOf": [{}, {"type": ⟨"x"⟩}]}', "not a type"),
        ("Extract", None, '{"properties": {"b": {}, "a/b": {⟨"type"⟩: {}}}}', "type"),
        ("Classify", None, "a\n\n⟨a⟩ = again", "twice"),
        ("Tools", None, json.dumps(bad_tools).replace('"("', '⟨"("⟩'), "never closed"),
        ("Tools", None, "[{} ⟨{⟩}]", "not JSON"),
    ]
    for task, kind, marked, reason in cases:
        before, place, after = re.split("[⟨⟩]", marked)
        choose_task(page, task)
        write(page, before + place + after, kind)
        says(page, "verdict", reason)
        expect(page.locator("#source")).to_have_attribute("aria-invalid", "true")
        assert page.text_content("#place mark") == place
        page.click("#place")
        selected = "each => each.value.slice(0, each.selectionEnd)"
        assert page.eval_on_selector("#source:focus", selected) == before + place


@pytest.mark.parametrize("route", ["nginx"])
def test_a_proxys_502_is_blamed_on_the_server_until_it_is_back(page, proxy_folder):
    says(page, "verdict", "compiles")
    (proxy_folder / "down").touch()
    try:
        write(page, "{}")
        says(page, "verdict", "Not checked. The server, or a proxy before it, answered 502")
        expect(page.locator("#source")).to_have_attribute("aria-invalid", "false")
        run(page, "answered 502")
    finally:
        (proxy_folder / "down").unlink()
    says(page, "verdict", "compiles")


def test_other_broken_replies_are_blamed_on_the_server(page):
    for answer, words in [
        (lambda request: request.abort(), "cannot be reached"),
        (lambda request: request.fulfill(body="<p>Log in"), "closed before the reply ended"),
        (lambda request: request.fulfill(body='data: {"error": {"message": "x"}}\n\n'), "failed"),
    ]:
        page.route(CHAT, answer, times=1)
        run(page, words)


@both_ways
def test_a_double_click_is_one_run_and_stop_ends_it(page):
    held = []
    page.route(CHAT, lambda request: held.append(request))
    write(page, "a", "regex")
    with page.expect_request(CHAT):
        page.dblclick("#generate")
    page.keyboard.press("Control+Enter")
    says(page, "summary", "Running")
    held[0].continue_()
    says(page, "summary", "Finished")
    assert len(held) == 1
    run(page, "Running")
    page.click("#stop")
    says(page, "summary", "Stopped")


def test_notes_and_cut_replies_are_warnings(page):
    write(page, '{"type": "string", "format": "<b>", "minLength": 99}')
    says(page, "verdict", "Warning: format '<b>'")
    page.fill("#limit", "2")
    run(page, "Cut off")
    says(page, "warnings", "format '<b>'")
    assert page.locator("#verdict.warning, #summary.warning").count() == 2


def test_extraction_marks_spans_and_rates_each_field(page):
    choose_task(page, "Extract")
    text = f"😀😀 Pay 12 to {MARKUP}\nby 5 March 2024."
    page.fill("#prompt", text)
    with page.expect_response(CHAT) as response:
        record = json.loads(run(page))
    fields = response.value.json()["choices"][0]["fields"]
    assert page.text_content(".marked") == text and page.locator("b, img").count() == 0
    assert page.locator("tbody th").all_text_contents() == list(record)
    assert any(field["span"] for field in fields)
    for field, row in zip(fields, page.locator("tbody tr").all(), strict=True):
        percent = int(row.locator("td").last.text_content().strip("<>%"))
        assert percent == pytest.approx(100 * field["probability"], abs=1)
        row.hover()
        lit = "".join(page.locator("mark.lit").all_text_contents())
        assert lit == (text[slice(*field["span"])] if field["span"] else "")


def test_classification_ranks_the_labels(page, capsys):
    choose_task(page, "Classify")
    write(page, f"yes = a = b\nno\n\n{MARKUP.replace('=', '')}")
    label = run(page)
    ranked = page.locator("tbody th").all_text_contents()
    assert ranked[0] == label and sorted(ranked) == [MARKUP.replace("=", ""), "no", "yes"]
    exec(copied(page, "Python"), {})
    assert capsys.readouterr().out.startswith(f"{label} [")


def test_a_call_is_shown_and_takes_a_result(page):
    choose_task(page, "Tools")
    write(page, json.dumps([tool("lamp")]))
    page.fill("#limit", "60")
    call = json.loads(run(page))
    assert call["name"] == "lamp" and list(call["arguments"]) == ["on"]
    page.get_by_label("Result of lamp").fill("It is lit.")
    with page.expect_response(CHAT) as response:
        page.keyboard.press("Enter")
    *_, asked, result = response.value.request.post_data_json["messages"]
    assert response.value.ok and result["content"] == "It is lit."
    assert result["tool_call_id"] == asked["tool_calls"][0]["id"]


def test_images_are_sent_and_outlast_a_reload(page):
    says(page, "image-note", "reads no images")
    seeing = {"data": [{"id": "seeing", "input_modalities": ["text", "image"]}]}
    page.route("**/v1/models", lambda request: request.fulfill(json=seeing))
    page.reload()
    expect(page.locator("#attach")).to_be_enabled()
    image = {"name": "<b>.png", "mimeType": "image/png", "buffer": page.screenshot()}
    page.set_input_files("#files", [image, image | {"name": "a.pdf", "mimeType": "text/plain"}])
    says(page, "image-note", "a.pdf cannot be read")
    expect(page.get_by_alt_text("<b>.png")).to_be_visible()
    page.reload()
    with page.expect_request(CHAT) as request:
        run(page, "only text is supported")
    part, _ = request.value.post_data_json["messages"][0]["content"]
    assert base64.b64decode(part["image_url"]["url"].partition(",")[2]) == image["buffer"]
    assert part["image_url"]["url"] in copied(page, "curl")
    page.get_by_label("Remove <b>.png").click()
    assert "image_url" not in copied(page, "curl")
