"""A small vocabulary, and short ways to write and to try tags."""

import re

import numpy as np

import handrail

PIECES = ["<f", "=a", '>{"', "}</", "f> ", "x<f=", "ab", "aa", "ba", "}\n", "</"]
SPECIALS = [
    "<|call|>",
    "<|end|>",
    "<|other|>",
    "｜DSML｜",
    "<arg_key>",
    "</arg_key>",
    '<|"|>',
    "<|eos|>",
]
TEXT = [bytes([byte]) for byte in range(256)] + [piece.encode() for piece in PIECES]
IDS = {name: len(TEXT) + index for index, name in enumerate(SPECIALS)}
STOP = IDS["<|eos|>"]
VOCABULARY = handrail.Vocabulary(TEXT, special_tokens=IDS, stop_token_ids=[STOP], size=STOP + 3)
COMPILER = handrail.Compiler(VOCABULARY)
ANY_TEXT = {"type": "any_text"}


def const(value):
    return {"type": "const_string", "value": value}


def token(name):
    return {"type": "token", "token": name}


def tag(begin, content, end):
    return {"type": "tag", "begin": begin, "content": content, "end": end}


def schema(value, **fields):
    return {"type": "json_schema", "json_schema": value, **fields}


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def envelope(format):
    return {"type": "structural_tag", "format": format}


def compiled(format, **options):
    return COMPILER.structural_tag(envelope(format), **options)


def encode(text):
    """Ordinary tokens, but for «name», which is that special token."""
    ids = []
    for index, part in enumerate(re.split("[«»]", text)):
        ids += [IDS[part]] if index % 2 else VOCABULARY.encode(part)
    return ids


def allowed(matcher):
    bitmask = handrail.allocate_bitmask(1, VOCABULARY.size)
    matcher.fill_bitmask(bitmask, 0)
    return ids_in(bitmask)


def ids_in(bitmask):
    return np.flatnonzero(np.unpackbits(bitmask.view(np.uint8), bitorder="little")).tolist()


def accepts(grammar, text):
    """Whether masks lead through the text and then allow a stop."""
    matcher = grammar.matcher()
    for token_id in [*(encode(text) if isinstance(text, str) else text), STOP]:
        in_mask = token_id in allowed(matcher)
        assert matcher.accept_token(token_id) == in_mask
        if not in_mask:
            return False
    return True


def check(grammar, good, bad):
    assert [text for text in good if not accepts(grammar, text)] == []
    assert [text for text in bad if accepts(grammar, text)] == []
