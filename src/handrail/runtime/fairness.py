"""Shares the engine's time among jobs, so that a costly one slows the others only so much.

The scheduler shares out tokens, but one token can cost a hundred times another: its mask may be
heavy, its context long, or its request may think between passes. So each step is timed. Every job
may add a little more to a step than the lightest job would take alone. One that adds more is in
debt, and rests until the others have had as much. Only the order of work depends on the clock.
"""

from collections import defaultdict
from collections.abc import Collection, Container, Hashable, Mapping
from math import inf
from time import perf_counter, thread_time

_ALLOWANCE = 1.25  # for each other job, as a multiple of the lightest job's step
_FORGIVEN = 0.001  # seconds of debt, which are noise
_BETWEEN_PASSES = 0.0005  # seconds that any step takes to schedule, and to send its outputs


def share_out(demands: Mapping[Hashable, float], total: float) -> dict[Hashable, float]:
    """Equal shares of `total`, where what one does not need goes to the others. Least first."""
    shares = {}
    for served, job in enumerate(sorted(demands, key=demands.__getitem__)):
        shares[job] = min(demands[job], total / (len(demands) - served))
        total -= shares[job]
    return shares


class TimeLedger:
    """What each job has cost in this step, and what it owes from earlier ones."""

    def __init__(self, cheap_tokens: int) -> None:
        """A pass of `cheap_tokens` takes about as long as one of a single token."""
        self.own_clock = thread_time  # for a job's own work, which others' threads may interrupt
        self.wall_clock = perf_counter  # for the model's, which is done on other threads too
        self.spent: defaultdict[Hashable, float] = defaultdict(float)
        self.owed_to_newcomer = 0.0  # seconds for which a job that is alone would rest
        self._cheap_tokens = cheap_tokens
        self._shortest_pass = inf  # the part of each pass that is nobody's: reading the weights
        self._debts: dict[Hashable, float] = {}

    def resting(self, jobs: Collection[Hashable]) -> dict[Hashable, int]:
        """The jobs that sit out the next step, each with its debt in tokens. Never all of them."""
        if not self._debts:
            return {}
        least = min((self._debts.get(job, 0.0) for job in jobs), default=0.0)
        token_seconds = self._shortest_pass / self._cheap_tokens
        return {
            job: int((debt - least) / token_seconds)
            for job, debt in self._debts.items()
            if job in jobs and debt - least > _FORGIVEN
        }

    def note_pass(self, seconds: float, tokens: int) -> None:
        """Learns from a whole pass how little one can take."""
        if seconds and tokens:
            cheap_part = min(1.0, self._cheap_tokens / tokens)
            self._shortest_pass = min(self._shortest_pass, seconds * cheap_part)

    def charge_pass(
        self, seconds: float, weights: Mapping[Hashable, float], free: Container[Hashable]
    ) -> None:
        """Splits the model's time, beyond the shortest pass, by the jobs' weights."""
        rate = max(0.0, seconds - self._shortest_pass) / sum(weights.values())
        for job, weight in weights.items():
            self.spent[job] += 0.0 if job in free else rate * weight

    def settle(self, jobs: Collection[Hashable]) -> None:
        """Ends a step, at whose start these jobs had work to do."""
        spent, self.spent = self.spent, defaultdict(float)
        if not spent:
            return
        fixed = _BETWEEN_PASSES + (self._shortest_pass if self._shortest_pass < inf else 0.0)
        if len(jobs) <= 1:  # a newcomer will have waited for this step, and is owed as much
            self._debts = {job: seconds - _ALLOWANCE * fixed for job, seconds in spent.items()}
        else:
            lightest = min(spent.values())
            allowed = lightest + _ALLOWANCE * (fixed + lightest) * (len(jobs) - 1)
            owed = {job: self._debts.get(job, 0.0) + spent[job] for job in jobs}
            self._debts = {job: owed[job] - paid for job, paid in share_out(owed, allowed).items()}
        self._debts = {job: debt for job, debt in self._debts.items() if debt > 0}
        self.owed_to_newcomer = min((self._debts.get(job, 0.0) for job in jobs), default=0.0)
