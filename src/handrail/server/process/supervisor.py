"""Keeps a model process running, and the sequences in flight alive across its deaths.

After a death, each sequence that was in the fatal step is tried alone until it is past that step.
One that brings the process down again, with nobody else to blame, is dropped. The rest carry on
from the tokens that they had.
"""

import asyncio
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from handrail.errors import RequestError
from handrail.limits import Limits
from handrail.pipeline.refusals import past_limit
from handrail.runtime.config import EngineConfig
from handrail.runtime.messages import EngineStats, Output, Request
from handrail.server.logs import log
from handrail.server.process.ipc import Changes, Report
from handrail.server.process.model_process import ModelProcess, StartError

_STARTS = 3
"""Failed restarts in a row at which the server gives up."""
_TRIAL_OUTPUTS = 2
"""Outputs that clear a suspect. The first may hold only forced tokens, from before its step."""
_DEATHS = 4
"""Deaths that one sequence may live through: the bound for a fault that trials cannot repeat."""


@dataclass(eq=False)
class Order:
    """One sequence that was asked of the model process, with what it takes to resume it."""

    request: Request
    deliver: Callable[[Output], None]
    generated: list[int] = field(default_factory=list)
    sent_chars: int = 0
    deaths: int = 0
    ticket: str = ""
    """Its id in the model process. Each sending has a new one, so late outputs go nowhere."""


class Supervisor:
    def __init__(self, config: EngineConfig, limits: Limits) -> None:
        self._config = config
        self._limits = limits
        self._process = ModelProcess(config, limits)
        self._tickets = itertools.count()
        self._sequences: dict[Order, None] = {}
        self._sent: dict[str, Order] = {}
        self._running: list[str] = []
        self._suspects: list[Order] = []
        self._trial_outputs = 0
        self._closed = False
        self.state = "starting"
        self.context_length = 0
        self.restarts = 0
        self.stats: EngineStats | None = None

    def __len__(self) -> int:
        return len(self._sequences)

    async def start(self) -> None:
        self.context_length = (await self._process.ready()).context_length
        self.state = "ok"
        log.info("the model process is ready (pid %d)", self._process.pid)

    async def stop(self) -> None:
        await self._process.end()

    def check_room(self, count: int) -> None:
        if self._closed:
            raise RequestError("the server is shutting down", status=503)
        if len(self) + count > self._limits.queue_length:
            raise past_limit("the queue is full", self._limits, "queue_length", status=429)

    def submit(self, sequences: list[Order]) -> None:
        self.check_room(len(sequences))
        self._sequences.update(dict.fromkeys(sequences))
        if self.state == "ok" and not self._suspects:
            self._send(sequences)

    def withdraw(self, sequences: Iterable[Order]) -> None:
        tickets = []
        for sequence in sequences:
            self._sequences.pop(sequence, None)
            if self._sent.pop(sequence.ticket, None):
                tickets.append(sequence.ticket)
        if tickets:
            self._process.send(Changes(tickets, []))
        if self.state == "ok" and self._suspects and self._suspects[0] not in self._sequences:
            self._resume()

    def close(self) -> None:
        """Fail what is in flight, and take no more."""
        self._closed = True
        self._fail(self._sequences, "the server is shutting down", 503)

    async def run(self) -> None:
        """Deliver outputs until cancelled. Raises StartError if the model cannot be restarted."""
        while True:
            await self._deliver_until_death()
            self.state, self.stats = "restarting", None
            self.restarts += 1
            self._judge()
            log.error("the model process died (%s); restarting it", await self._process.end())
            await self._restart()
            self._resume()

    async def _deliver_until_death(self) -> None:
        while True:
            try:
                async with asyncio.timeout(self._limits.step_seconds if self._running else None):
                    report: Report | None = await self._process.receive()
            except TimeoutError:
                log.error("a model step took over %d s", self._limits.step_seconds)
                return
            if report is None:
                return
            self._running = report.running
            self.stats = report.stats or self.stats
            for output in report.outputs:
                if sequence := self._sent.get(output.id):
                    self._deliver(sequence, output)

    def _deliver(self, sequence: Order, output: Output) -> None:
        sequence.generated += output.token_ids
        sequence.sent_chars += len(output.text)
        if output.finish_reason is not None:
            del self._sequences[sequence], self._sent[output.id]
        if self._suspects:
            self._trial_outputs += 1
            if output.finish_reason is not None or self._trial_outputs == _TRIAL_OUTPUTS:
                del self._suspects[0]
                self._resume()
        sequence.deliver(output)

    def _judge(self) -> None:
        """Count a death against those that were running, and drop any that is clearly its cause."""
        present = [self._sent[ticket] for ticket in self._running if ticket in self._sent]
        alone = len(self._running) == 1
        if not self._running:  # It died outside a step: while compiling, say.
            present, alone = list(self._sent.values()), len(self._sent) == 1
        self._sent, self._running = {}, []
        for sequence in present:
            sequence.deaths += 1
        guilty = [s for s in present if s.deaths >= (2 if alone else _DEATHS)]
        self._suspects = list(dict.fromkeys(self._suspects + present))
        self._fail(guilty, "the model process died repeatedly while running this request", 500)

    async def _restart(self) -> None:
        for attempt in range(1, _STARTS + 1):
            self._process = ModelProcess(self._config, self._limits)
            try:
                return await self.start()
            except StartError as error:
                log.error("the model process did not restart: %s", error)
                self._fail(self._sequences, "the model could not be restarted", 503)
                if attempt == _STARTS:
                    raise
                await asyncio.sleep(attempt)

    def _resume(self) -> None:
        """Put the next suspect on trial, or with none left, send everything."""
        self._suspects = [sequence for sequence in self._suspects if sequence in self._sequences]
        self._trial_outputs = 0
        cleared, self._sent = list(self._sent), {}
        self._send(self._suspects[:1] or list(self._sequences), abort=cleared)

    def _send(self, sequences: list[Order], abort: Iterable[str] = ()) -> None:
        requests = []
        for sequence in sequences:
            sequence.ticket = f"{sequence.request.id}.{next(self._tickets)}"
            self._sent[sequence.ticket] = sequence
            requests.append(
                replace(
                    sequence.request,
                    id=sequence.ticket,
                    generated=sequence.generated,
                    sent_chars=sequence.sent_chars,
                )
            )
        self._process.send(Changes(list(abort), requests))

    def _fail(self, sequences: Iterable[Order], message: str, status: int) -> None:
        sequences = list(sequences)
        self.withdraw(sequences)
        for sequence in sequences:
            error = RequestError(message, status=status)
            sequence.deliver(Output(sequence.request.id, finish_reason="error", error=error))
