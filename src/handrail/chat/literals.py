"""Turning arguments in the `gemma` and `pythonic` styles into a JSON object, as they stream.

Both differ from JSON only in their marks, so no schema is needed to read them.
"""

from handrail.chat.formats import PYTHON_CONSTANTS, as_json
from handrail.chat.scanner import Reading, Scanner, Sink
from handrail.grammar.frontends.tags.styles import GEMMA_QUOTE

_MARKS = {"(": "{", ")": "}", ",": ", ", ":": ": "}
_WORD_ENDS = tuple(",:()[]{}")


def read_literals(scanner: Scanner, style: str, sink: Sink) -> Reading[bool]:
    """Send on the arguments that come next as JSON, and say whether they were closed."""
    # `opener` begins the arguments, and any other object whose keys have no quotes.
    opener, key_end = ("{", ":") if style == "gemma" else ("(", "=")
    if (yield from scanner.skip_space()) != opener:
        return False
    opened: list[str] = []
    at_key = False
    while char := (yield from scanner.skip_space()):
        if at_key and char not in ")}":
            key = yield from _text_before(scanner, (key_end,))
            if not (yield from scanner.next_char()):
                break
            sink(f"{as_json(key)}: ")
        elif char in _WORD_ENDS:
            scanner.at += 1
            sink(_MARKS.get(char, char))
            if char in "([{":
                opened.append(char)
            elif char in ")]}" and opened.pop() and not opened:
                return True
        elif style == "gemma" and (yield from scanner.take([GEMMA_QUOTE])):
            yield from _raw_string(scanner, sink)
        elif style == "pythonic" and char in "'\"":
            yield from _quoted_string(scanner, sink)
        else:
            word = yield from _text_before(scanner, _WORD_ENDS)
            sink(PYTHON_CONSTANTS.get(word, word))
        at_key = not at_key and char in (opener, ",") and opened[-1] == opener
    return False


def _text_before(scanner: Scanner, marks: tuple[str, ...]) -> Reading[str]:
    parts: list[str] = []
    yield from scanner.until(marks, parts.append)
    return "".join(parts).rstrip(" \t\r\n")


def _raw_string(scanner: Scanner, sink: Sink) -> Reading[None]:
    sink('"')
    if (yield from scanner.until((GEMMA_QUOTE,), lambda text: sink(as_json(text)[1:-1]))):
        scanner.at += len(GEMMA_QUOTE)
        sink('"')


def _quoted_string(scanner: Scanner, sink: Sink) -> Reading[None]:
    quote = yield from scanner.next_char()
    sink('"')
    while mark := (yield from scanner.until((quote, "\\"), lambda text: sink(as_json(text)[1:-1]))):
        scanner.at += 1
        if mark == quote:
            sink('"')
            return
        escaped = yield from scanner.next_char()
        sink(escaped if escaped == "'" else "\\" + escaped)
