"""A vocabulary of single bytes and a few longer tokens, and questions to ask of a grammar on it."""

import handrail

STOP, THINK, CALL = 256, 257, 258
LONGER = [
    b"ab",
    b"ba",
    b"aab",
    b"abc",
    b"cc",
    b" a",
    b"a ",
    b"12",
    b"1 2",
    b'");',
    b"SELECT",
    b" FROM",
]
TOKENS = [bytes([byte]) for byte in range(256)] + [None] * 3 + LONGER
VOCABULARY = handrail.Vocabulary(
    TOKENS, special_tokens={"<eos>": STOP, "<think>": THINK, "<call>": CALL}, stop_token_ids=[STOP]
)
COMPILER = handrail.Compiler(VOCABULARY)


def accepts(grammar, text):
    """`text` is a string, or a list of token ids."""
    matcher = grammar.matcher()
    taken = matcher.accept_text(text) if isinstance(text, str) else matcher.accept_tokens(text)
    return bool(taken and matcher.is_complete)


def allowed(matcher):
    mask = handrail.allocate_bitmask(1, VOCABULARY.size)
    matcher.fill_bitmask(mask)
    return {token for token in range(VOCABULARY.size) if mask[0, token >> 5] >> (token & 31) & 1}


def language(grammar, longest):
    """Every ASCII text of up to `longest` characters, checking on the way for dead ends."""
    found, pending = set(), [("", grammar.matcher())]
    while pending:
        text, matcher = pending.pop()
        following = matcher.next_bytes()
        assert following or matcher.is_complete, f"dead end after {text!r}"
        if matcher.is_complete:
            found.add(text)
        for byte in filter(lambda byte: byte < 128, following) if len(text) < longest else ():
            fork = matcher.fork()
            assert fork.accept_token(byte)
            pending.append((text + chr(byte), fork))
    return found


def check(grammar, good, bad):
    assert [text for text in good if not accepts(grammar, text)] == []
    assert [text for text in bad if accepts(grammar, text)] == []
