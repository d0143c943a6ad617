"""The supervisor's rules, against a scripted model process."""

import asyncio
from dataclasses import replace

import pytest

from handrail.limits import Limits
from handrail.runtime.config import EngineConfig
from handrail.runtime.messages import Output, Request
from handrail.sampling import SamplingParams
from handrail.server.process import supervisor as supervisor_module
from handrail.server.process.ipc import Ready, Report
from handrail.server.process.model_process import StartError
from handrail.server.process.supervisor import Order, Supervisor

LENGTH = 10


def run(monkeypatch, names, fate, starts=99):
    """A step gives each sequence its next number, unless `fate(batch, life)` is "die" or "hang".

    Returns what each sequence got (its numbers, or an error's status), and the processes' count.
    """
    lives = []

    class Scripted:
        pid = 0

        def __init__(self, config, limits):
            lives.append(self)
            self.batch, self.announced = {}, []

        async def ready(self):
            if len(lives) > starts:
                raise StartError("no model")
            return Ready(100)

        def send(self, orders):
            for ticket in orders.abort:
                self.batch.pop(ticket, None)
            self.batch |= {request.id: len(request.generated) for request in orders.add}

        async def receive(self):
            await asyncio.sleep(0)
            stepped = [ticket for ticket in self.announced if ticket in self.batch]
            verdict = fate({t.split(".")[0]: self.batch[t] for t in stepped}, len(lives))
            if verdict == "hang":
                await asyncio.Event().wait()
            if verdict == "die":
                return None
            outputs = [Output(ticket, [self.batch[ticket]]) for ticket in stepped]
            for output in outputs:
                self.batch[output.id] += 1
                if self.batch[output.id] == LENGTH:
                    output.finish_reason = "length"
                    del self.batch[output.id]
            self.announced = list(self.batch)
            return Report(outputs, self.announced, None)

        async def end(self):
            return "scripted"

    async def main():
        supervisor = Supervisor(EngineConfig(), replace(Limits(), step_seconds=0.2))
        await supervisor.start()
        got = {name: [] for name in names}
        request = Request("", [1], SamplingParams())
        supervisor.submit([Order(replace(request, id=name), got[name].append) for name in names])
        task = asyncio.create_task(supervisor.run())
        while len(supervisor):
            assert not task.done(), task.exception()
            await asyncio.sleep(0)
        task.cancel()
        return {
            name: outputs[-1].error.status
            if outputs[-1].error
            else [o.token_ids[0] for o in outputs]
            for name, outputs in got.items()
        }

    monkeypatch.setattr(supervisor_module, "ModelProcess", Scripted)
    return asyncio.run(main()), len(lives)


WHOLE = list(range(LENGTH))


@pytest.mark.parametrize("how", ["die", "hang"])
@pytest.mark.parametrize("names", ["xab", "axb", "abx"])
@pytest.mark.parametrize("position", [0, 5])
def test_only_the_culprit_is_dropped_and_at_its_second_offence(monkeypatch, names, how, position):
    got, _ = run(monkeypatch, names, lambda batch, life: batch.get("x") == position and how)
    assert got == {"a": WHOLE, "b": WHOLE, "x": 500}


def test_two_culprits_are_both_found(monkeypatch):
    got, _ = run(monkeypatch, "axby", lambda batch, _: 3 in map(batch.get, "xy") and "die")
    assert got == {"a": WHOLE, "b": WHOLE, "x": 500, "y": 500}


def test_deaths_that_are_nobodys_fault_drop_nobody(monkeypatch):
    def fate(batch, life):
        return len(batch) == 2 and life <= 2 and batch["a"] >= 3 and "die"

    assert run(monkeypatch, "ab", fate) == ({"a": WHOLE, "b": WHOLE}, 3)


def test_a_fault_that_needs_company_cannot_restart_the_model_for_ever(monkeypatch):
    got, _ = run(monkeypatch, "ab", lambda batch, _: len(batch) == 2 and "die")
    assert got == {"a": 500, "b": 500}


def test_requests_fail_cleanly_if_the_model_does_not_come_back(monkeypatch):
    got, _ = run(monkeypatch, "ab", lambda batch, _: batch and "die", starts=1)
    assert got == {"a": 503, "b": 503}
