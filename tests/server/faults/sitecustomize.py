"""Faults for a test's server, loaded from PYTHONPATH. Only marked requests meet them."""

import os
import signal
import sys
import time
from pathlib import Path

CRASH_SEED, PACED_SEED = 7001, 7002
FAULT_TOKEN = 12


def break_model_process():
    from handrail.runtime.engine import Engine

    add, step = Engine.add, Engine.step
    seeds, lengths = {}, {}

    def marking_add(self, request):
        seeds[request.id], lengths[request.id] = request.params.seed, len(request.generated)
        add(self, request)

    def faulty_step(self):
        if any(seeds[name] == PACED_SEED for name in self.running_ids()):
            time.sleep(0.01)
        outputs = step(self)
        for output in outputs:
            lengths[output.id] += len(output.token_ids)
            if seeds[output.id] == CRASH_SEED and lengths[output.id] >= FAULT_TOKEN:
                os.kill(os.getpid(), signal.SIGKILL)
        return outputs

    Engine.add, Engine.step = marking_add, faulty_step


def break_front_end():
    from handrail.chat import Parser
    from handrail.chat.checking import Check
    from handrail.errors import RequestError, WorkLimitError
    from handrail.grammar.meter import spend
    from handrail.pipeline.admission import Admission

    feed, check_grammar = Parser.feed, Admission.compile
    start_check = Check.__init__

    def slow_check(self, tool):
        if tool.name == "gated":
            gate = Path(os.environ["HANDRAIL_TEST_GATE"]).with_name("compiling")
            gate.touch()
            while gate.exists():
                time.sleep(0.01)
        start_check(self, tool)

    def faulty_feed(self, text):
        if "§" in text:
            raise ZeroDivisionError(text)
        return feed(self, text)

    def faulty_check(self, plan, compiler):
        source = getattr(plan.constraint, "source", "")
        if source == "break the compiler":
            raise ZeroDivisionError(source)
        if source == "compile without end":
            spinning = Path(os.environ["HANDRAIL_TEST_GATE"]).with_name("spinning")
            spinning.touch()
            try:
                while True:
                    spend(1000)
            finally:
                spinning.unlink()
        if source == "wait for the gate":
            if compiler.limits.compile_work <= 300_000:
                raise RequestError("too slow") from WorkLimitError("too slow")
            while not Path(os.environ["HANDRAIL_TEST_GATE"]).exists():
                time.sleep(0.01)
        return check_grammar(self, plan, compiler)

    Parser.feed, Admission.compile = faulty_feed, faulty_check
    Check.__init__ = slow_check


if "handrail.server.process.worker" in sys.orig_argv:
    break_model_process()
elif "serve" in sys.orig_argv:
    break_front_end()
