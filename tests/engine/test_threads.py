"""Forks and small stacks. A failure would hang or kill Python, so each runs in its own process."""

import subprocess
import sys
import threading

import pytest

import handrail
from handrail.errors import WorkLimitError
from handrail.grammar.meter import stoppable

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses fork and pthreads")

PRELUDE = r"""
import gc, os, pickle, signal, sys, threading, time
import handrail

signal.alarm(200)
TOKENS = [bytes([byte]) for byte in range(256)]

def compiler_for(tokens=TOKENS, **options):
    options |= {"special_tokens": {"<eos>": len(tokens)}, "stop_token_ids": len(tokens)}
    return handrail.Compiler(handrail.Vocabulary(tokens, **options))

def walk(grammar, steps=40, budget=None):
    matcher = grammar.matcher(token_budget=budget)
    bitmask = handrail.allocate_bitmask(1, grammar.vocabulary.size)
    for byte in matcher.completion()[:steps]:
        matcher.fill_bitmask(bitmask)
        matcher.forced_tokens()
        assert matcher.accept_token(byte)
    matcher.captures()

def in_child(work):
    if (child := os.fork()) == 0:
        signal.alarm(30)
        work()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""

FORK_WHILE_BUSY = r"""
compiler = compiler_for()
grammar = compiler.json_schema({"type": "array", "uniqueItems": True, "minItems": 3})

def keep_busy():
    for n in range(10**9):
        grammar.matcher().accept_text(str([[n, i] for i in range(4)]))
        compiler.json_schema({"properties": {"a": {"$ref": "#"}}, "maxProperties": n})

threading.Thread(target=keep_busy, daemon=True).start()
for n in range(10):
    time.sleep(0.01)
    in_child(lambda: (walk(grammar), walk(compiler.json_schema({"required": ["b"]}))))
"""

FORK_WHILE_BLOCKED = r"""
inside, parent = threading.Event(), os.getpid()

def encode(text):
    if os.getpid() == parent:
        inside.set()
        time.sleep(1000)
    return list(text.encode())

handrail.grammar.meter.FORK_PATIENCE = 0.05
grammar = compiler_for(encode=encode).regex("abc[0-9]")
threading.Thread(target=walk, args=[grammar], daemon=True).start()
inside.wait()
in_child(lambda: walk(grammar))
"""

SMALL_STACK = r"""
def nested(depth, inner, wrap):
    for _ in range(depth):
        inner = wrap(inner)
    return inner

def cases(n):
    tag = {"type": "const_string", "value": "a"}
    yield "regex", "(" * n + "a" + "b)?c" * n
    yield "regex", "(a|b" * n + ")" * n
    yield "regex", "".join(chr(0x100 + i) + "?" for i in range(3 * n))
    yield "ebnf", "root ::= " + '("a" ' * n + '"b"' + ' | "c")+' * n
    yield "lark", "start: " + '("a" ' * n + '"b"' + ' | "c")+' * n
    yield "lark", "start: A\nA: /" + "(a|b" * n + ")" * n + "/"
    yield "json_schema", {"type": "string", "pattern": "^" + "(a|b" * n + ")" * n}
    yield "json_schema", nested(n, {}, lambda x: {"type": "array", "items": x, "minItems": 1})
    yield "json_schema", nested(n, {"type": "null"}, lambda x: {"not": x})
    yield "json_schema", {"const": nested(n, 1, lambda x: [x])}
    yield "structural_tag", {
        "type": "structural_tag",
        "format": nested(n, tag, lambda x: {"type": "tag", "begin": "(", "content": x, "end": ")"}),
    }

def outcomes():
    compiler = compiler_for([*TOKENS, b"a" * 4096])
    walk(compiler.regex("(aa)*b"), budget=9)
    for kind, source in [*cases(250), *cases(2000)]:
        try:
            grammar = getattr(compiler, kind)(source)
        except handrail.GrammarError as error:
            yield error.reason
        else:
            walk(pickle.loads(pickle.dumps(grammar)))
            yield len(str(grammar)) > 0
    compiler.clear_cache()
    gc.collect()

found = []

def on_small_stack():
    found.extend(outcomes())
    in_child(lambda: walk(compiler_for().regex("(" * 250 + "x" + ")+y" * 250)))
    found.append("forked")

# Python 3.13 frees nested objects by recursion, up to 10,000 deep, on whichever thread drops them.
size = 1 << 20 if sys.version_info[:2] == (3, 13) else 128 << 10
threading.stack_size(size)
thread = threading.Thread(target=on_small_stack)
thread.start()
thread.join()
assert threading.stack_size() == size
assert found == [*outcomes(), "forked"] and found[:11].count(True) >= 10, found
"""


def run(script):
    result = subprocess.run([sys.executable, "-c", PRELUDE + script], capture_output=True)
    assert result.returncode == 0, result.stderr.decode()


@pytest.mark.parametrize("script", [FORK_WHILE_BUSY, FORK_WHILE_BLOCKED], ids=["busy", "blocked"])
def test_a_child_can_use_what_another_thread_was_using(script):
    run(script)


def test_deep_nesting_gives_the_same_results_on_a_small_stack():
    run(SMALL_STACK)


def test_a_compile_can_be_called_off():
    compiler = handrail.Compiler(handrail.Vocabulary([b"0", b"1", None], stop_token_ids=2))
    options = [f"{number:b}" for number in range(10_000)]
    stop = threading.Event()
    stop.set()
    with stoppable(stop), pytest.raises(WorkLimitError, match="called off"):
        compiler.choice(options)
    assert compiler.choice(options).matcher().accept_token(0)
