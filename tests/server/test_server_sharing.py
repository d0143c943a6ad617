"""What the prefix cache reuses, and what it tells one client of another's prompt."""

import pytest
from asking import CHAT, TEXT, ask


def message(role, content):
    return {"role": role, "content": content}


def cached(server, path=CHAT, **fields):
    usage = ask(server, path, max_tokens=1, **fields)["usage"]
    return usage["prompt_tokens_details"]["cached_tokens"]


def prompt_of(server, messages):
    reply = ask(server, messages=messages, max_tokens=1, return_token_ids=True)
    return reply["choices"][0]["prompt_token_ids"]


@pytest.fixture
def system(request):
    """A system prompt that no other test has sent."""
    return message("system", f"{request.node.name}. " + "You help the bank's customers. " * 12)


@pytest.mark.parametrize("fields", [{}, {"prompt_cache_key": "bank"}])
def test_no_guess_at_a_part_of_a_message_is_confirmed(tiny, system, fields):
    lead = "Please note, for all of my later questions, that my account number is " * 4
    ask(tiny, messages=[system, message("user", f"{lead}73914026.")], **fields)
    seen = set()
    for guess in ("1", "7", "73", "7391402", "73914026", "73914027."):
        seen.add(cached(tiny, messages=[system, message("user", lead + guess)], **fields))
        unfinished = [system, message("user", f"{lead}{guess}")]
        seen.add(cached(tiny, messages=unfinished, continue_final_message=True, **fields))
    assert len(seen) == 1 and seen.pop() > 80


def test_a_raw_prompt_confirms_no_more_than_a_chat_does(tiny, system):
    ids = prompt_of(tiny, [system, message("user", "My number is 73914026, " * 9)])
    start, end = [at for at, token in enumerate(ids) if token == ids[0]][1:3]
    content = start + 3  # after <|im_start|>, the role and a line break
    for tail in ([], [5], [ids[0], 5]):  # The last forges a boundary of its own.
        lengths = range(content + 1, end - 2, 13)
        assert {cached(tiny, TEXT, prompt=ids[:at] + tail) for at in lengths} == {content}


def test_raw_text_is_shared_only_under_a_salt(tiny, system):
    text = system["content"]
    assert [cached(tiny, TEXT, prompt=text + end) for end in "abb"] == [0, 0, 0]
    first, second = (cached(tiny, TEXT, prompt=text + end, cache_salt="s") for end in "ab")
    assert first == 0 and second > 80


def test_earlier_turns_are_reused(tiny, system):
    history = [system, message("user", "A long question. " * 30)]
    earlier = len(prompt_of(tiny, history))
    history += [message("assistant", "An answer."), message("user", "And then?")]
    assert earlier - 5 < cached(tiny, messages=history) <= earlier


@pytest.mark.parametrize("field", ["cache_salt", "prompt_cache_key"])
def test_nothing_crosses_a_scope(tiny, system, field):
    messages = [system, message("user", "Hello")]
    other = "cache_salt" if field == "prompt_cache_key" else "prompt_cache_key"
    mine, theirs = f"mine {field}", f"theirs {field}"
    assert cached(tiny, messages=messages, **{field: mine}) == 0
    assert cached(tiny, messages=messages, **{field: theirs}) == 0
    assert cached(tiny, messages=messages, **{other: mine}) == 0
    assert cached(tiny, messages=messages) <= 3  # the header that begins every prompt
    assert cached(tiny, messages=messages, **{field: mine}) > 80


def test_the_other_protocols_take_a_salt(tiny, system):
    def claude(salt):
        body = {"messages": [message("user", system["content"])], "max_tokens": 1}
        return ask(tiny, "/v1/messages", cache_salt=salt, **body)["usage"][
            "cache_read_input_tokens"
        ]

    def responses(salt):
        body = {"input": system["content"], "max_output_tokens": 1, "cache_salt": salt}
        return ask(tiny, "/v1/responses", **body)["usage"]["input_tokens_details"]["cached_tokens"]

    assert [claude("c"), responses("r")] == [0, 0]
    assert min(claude("r"), responses("c")) > 80
