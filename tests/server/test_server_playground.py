"""The playground, in headless Chromium."""

import json
import os
import shutil

import pytest
from asking import KEY
from playwright.sync_api import expect, sync_playwright
from serving import PATIENCE

expect.set_options(timeout=PATIENCE * 100)


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium") and not os.environ.get("CI"):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    """A page that must end with no script error, and with no request but to loopback."""
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda r: r.url.startswith("http://127.0.0.1:") or faults.append(r.url))
    yield page
    page.close()
    assert faults == []


def generate(page, ending):
    page.click("#generate")
    expect(page.locator("#summary")).to_contain_text(ending)
    return "".join(page.locator("#output .token").all_text_contents()).removesuffix("<|im_end|>")


def test_every_preset_compiles_and_tokens_show_how_they_came(page, tiny):
    page.goto(tiny.url)
    for preset in reversed(page.locator("#preset option").all_text_contents()):
        with page.expect_response("**/v1/check") as checked:
            page.select_option("#preset", preset)
        assert checked.value.ok, preset
    expect(page.locator("#verdict")).to_have_text("The constraint compiles.")
    assert json.loads(generate(page, "Finished"))["problem"] in ("broken", "late", "charged_twice")
    assert page.locator(".token.forced").count() > 5
    assert int(page.locator(".token.chosen").last.get_attribute("data-allowed")) > 0


def test_errors_are_shown_beside_the_constraint(page, tiny):
    page.goto(tiny.url)
    page.select_option("#kind", "ebnf")
    page.fill("#source", 'root ::= "a"\n  | missing')
    expect(page.locator("#verdict")).to_contain_text("missing")
    expect(page.locator("#source")).to_have_attribute("aria-invalid", "true")
    assert page.text_content("#place") == "  | missing\n    ^"


def test_it_takes_a_key_and_never_renders_model_text(page, guarded):
    markup = "<b>é</b><img src=x>"
    assert page.goto(guarded.url).status == 401
    expect(page.locator("#model")).to_contain_text("API key")
    page.fill("#key", KEY)
    page.select_option("#kind", "choice")
    page.fill("#source", markup)
    expect(page.locator("#model")).to_have_text("narrow")
    assert generate(page, "Finished") == markup
    assert page.locator("b, img").count() == 0
