"""What `/metrics` reports."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from handrail.runtime.messages import Output
from handrail.server.process.supervisor import Supervisor

_SECONDS = tuple(digit * 10.0**power for power in range(-3, 3) for digit in (1, 2.5, 5))
_MICROSECONDS = tuple(digit * 10.0**power for power in range(-6, 0) for digit in (1, 3))


class Metrics:
    def __init__(self, supervisor: Supervisor) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(_EngineCollector(supervisor))

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, "handrail", registry=registry)

        def histogram(name: str, meaning: str, buckets: tuple[float, ...] = _SECONDS) -> Histogram:
            return Histogram(name, meaning, (), "handrail", registry=registry, buckets=buckets)

        self.requests = counter("requests", "Answered requests", "route", "status")
        self.refusals = counter("refusals", "Refused requests, by the field at fault", "field")
        self.prompt_tokens = counter("prompt_tokens", "Prompt tokens of admitted requests")
        self.admission = histogram("admission_seconds", "Template, tokenizer and grammar check")
        self._choices = counter("choices", "Finished choices", "finish_reason")
        self._generated = counter("generated_tokens", "Tokens in finished choices")
        self._cached = counter("cached_tokens", "Prompt tokens found in the prefix cache")
        self._forced = counter("forced_tokens", "Tokens that a grammar forced")
        self._queue = histogram("queue_seconds", "Wait for a place in the batch")
        self._first_token = histogram("first_token_seconds", "Time to a choice's first token")
        self._total = histogram("generation_seconds", "Time to a choice's last token")
        self._compile = histogram("compile_seconds", "Time to compile a constraint", _MICROSECONDS)
        self._mask = histogram("mask_seconds", "Mean time for one choice's masks", _MICROSECONDS)

    def finished(self, finish_reason: str, tokens: int, last: Output) -> None:
        self._choices.labels(finish_reason).inc()
        self._generated.inc(tokens)
        self._cached.inc(last.cached_tokens)
        if (timings := last.timings) is None:
            return
        self._forced.inc(timings.forced_tokens)
        self._queue.observe(timings.queue)
        self._first_token.observe(timings.first_token)
        self._total.observe(timings.total)
        if timings.masks:
            self._compile.observe(timings.compile)
            self._mask.observe(timings.mask / timings.masks)


class _EngineCollector(Collector):
    """Figures that are read when they are asked for. The model process's restart with it."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor

    def collect(self) -> Iterator[Metric]:
        supervisor = self._supervisor
        gauges: list[tuple[str, str, float]] = [
            ("model_up", "Whether the model process is ready", int(supervisor.state == "ok")),
            ("sequences", "Sequences that count against the queue limit", len(supervisor)),
        ]
        counters = [("model_restarts", "Deaths of the model process", supervisor.restarts)]
        if (stats := supervisor.stats) is not None:
            cache = stats.compiler
            gauges += [
                ("sequences_waiting", "Sequences that wait to join the batch", stats.waiting),
                ("sequences_running", "Sequences in the batch", stats.running),
                ("kv_pages", "Pages in the KV cache", stats.kv_pages),
                ("kv_pages_used", "Pages that running sequences hold", stats.kv_pages_used),
                ("longest_step_seconds", "The longest recent step", stats.longest_step),
                ("grammar_cache_bytes", "Compiled grammars", cache["grammar_bytes"]),
                ("mask_cache_bytes", "Shared partial masks", cache["mask_bytes"]),
                ("term_cache_bytes", "Shared automaton states", cache["term_bytes"]),
            ]
            counters += [
                ("steps", "Forward passes", stats.steps),
                (
                    "preemptions",
                    "Sequences set aside for a full batch or KV cache",
                    stats.preemptions,
                ),
                ("grammar_cache_hits", "Constraints found compiled", cache["hits"]),
                ("grammar_cache_misses", "Constraints that were compiled", cache["misses"]),
            ]
        for name, meaning, value in gauges:
            yield GaugeMetricFamily(f"handrail_{name}", meaning, value)
        for name, meaning, value in counters:
            yield CounterMetricFamily(f"handrail_{name}", meaning, value)
