"""A job in flight: its sequences in the model process, and the updates that they send back."""

import asyncio
import time
from collections.abc import AsyncIterator
from functools import partial
from typing import NamedTuple

from handrail.errors import RequestError
from handrail.pipeline.admission import Plan
from handrail.pipeline.reply import Completion, ReplyReader, Update
from handrail.runtime.messages import Output
from handrail.server.lanes import Lane
from handrail.server.logs import as_request_error
from handrail.server.metrics import Metrics
from handrail.server.process.supervisor import Order, Supervisor
from handrail.vocabulary import Vocabulary


class Usage(NamedTuple):
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    reasoning_tokens: int


def _read_all(outputs: list[tuple[ReplyReader, Output]]) -> list[Update]:
    return [reader.read(output) for reader, output in outputs]


class Generation:
    """Iterate over it for updates, or await `finish`. Either raises RequestError on a fault.

    Outputs are parsed on `parsing_lane` if there is one, and otherwise as they arrive.
    """

    def __init__(
        self,
        job_id: str,
        model: str,
        plan: Plan,
        vocabulary: Vocabulary,
        supervisor: Supervisor,
        metrics: Metrics,
        parsing_lane: Lane | None,
    ) -> None:
        """Submit the plan's sequences at once. They hold slots until they end, or `close`."""
        self.id = job_id
        self.created = int(time.time())
        self.model = model
        self.vocabulary = vocabulary
        self.context_length = supervisor.context_length
        self.warnings = {"warnings": plan.warnings} if plan.warnings else {}
        """The field as every protocol's reply holds it: left out when empty."""
        self.completions: list[Completion] = []
        self._supervisor = supervisor
        self._metrics = metrics
        self._parsing_lane = parsing_lane
        self._parsing: asyncio.Task[None] | None = None
        self._unparsed: list[tuple[ReplyReader, Output]] = []
        self._orders: list[Order] = []
        self._updates: list[Update] | None = []
        self._error: RequestError | None = None
        self._changed = asyncio.Event()
        for request, reader in plan.sequences(job_id):
            self.completions.append(reader.completion)
            self._orders.append(Order(request, partial(self._receive, reader)))
        self._unfinished = len(self.completions)
        supervisor.submit(self._orders)
        metrics.prompt_tokens.inc(self.usage.prompt_tokens)

    @property
    def usage(self) -> Usage:
        """So far. A prompt counts once, however many replies it gets."""
        firsts = [each for each in self.completions if each.choice == 0]
        return Usage(
            sum(len(each.prompt_token_ids) for each in firsts),
            sum(each.cached_tokens for each in firsts),
            sum(len(each.token_ids) for each in self.completions),
            sum(each.reasoning_tokens for each in self.completions),
        )

    async def __aiter__(self) -> AsyncIterator[list[Update]]:
        while self._updates or await self._wait():
            if self._updates:
                updates, self._updates = self._updates, []
                yield updates

    async def finish(self) -> None:
        """Wait for the end, without waking for each token."""
        self._updates = None
        while await self._wait():
            pass

    def close(self, error: RequestError) -> None:
        """Free the slots of whatever has not finished, which then fails with `error`."""
        if self._unfinished:
            self._unfinished, self._error = 0, error
            self._supervisor.withdraw(self._orders)
            self._changed.set()
        self._orders = []  # They refer back to us: spare the cycle collector.

    async def _wait(self) -> bool:
        """Wait for a change. False if there will be none."""
        if self._error is not None:
            raise self._error
        if not self._unfinished:
            return False
        self._changed.clear()
        await self._changed.wait()
        return True

    def _receive(self, reader: ReplyReader, output: Output) -> None:
        if not self._unfinished:
            return
        try:
            if self._parsing_lane is None:
                self._publish(reader.read(output))
                return
            self._unparsed.append((reader, output))
            if self._parsing is None:
                self._parsing = asyncio.create_task(self._parse_on(self._parsing_lane))
        except Exception as error:
            self.close(as_request_error(error, self.id))

    async def _parse_on(self, lane: Lane) -> None:
        """One batch at a time, so that outputs keep their order and a job takes one thread."""
        try:
            while self._unparsed and self._unfinished:
                batch, self._unparsed = self._unparsed, []
                updates = await lane.run(_read_all, batch)
                for update in updates if self._unfinished else ():
                    self._publish(update)
        except Exception as error:
            self.close(as_request_error(error, self.id))
        self._parsing = None

    def _publish(self, update: Update) -> None:
        completion = update.completion
        if update.finish_reason is not None:
            if completion.error is not None:
                raise completion.error
            self._metrics.finished(update.finish_reason, len(completion.token_ids), update.output)
            self._unfinished -= 1
        if self._updates is not None:
            self._updates.append(update)
        if self._updates or not self._unfinished:
            self._changed.set()
