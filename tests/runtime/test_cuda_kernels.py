"""The GPU's kernels against plain torch and NumPy: on a GPU, or under Triton's interpreter."""

import math

import numpy as np
import pytest
import torch
from tiny_models import TRITON_DEVICE as DEVICE
from tiny_models import needs_gpu

pytest.importorskip("triton")

from handrail import apply_bitmask
from handrail.runtime.cache.pages import PAGE_SIZE, pages_for
from handrail.runtime.runners import readout as host
from handrail.runtime.runners.attention import LayerAttention, PagedKV
from handrail.runtime.runners.cuda import readout, sampling_kernels
from handrail.runtime.runners.cuda.attention import PagedAttention, store
from handrail.runtime.runners.cuda.inputs import InputBuffer, Shape
from handrail.runtime.runners.interface import NO_TOKEN, Batch, Draw, Query, Span

ON_GPU = DEVICE.type == "cuda"
LAYERS = {
    "grouped": LayerAttention(8, 2, 128, 0.09, None, None),
    "odd sizes": LayerAttention(7, 1, 80, 0.11, None, None, value_size=24),
    "window and cap": LayerAttention(2, 2, 16, 0.5, 70, 2.0),
    "chunks": LayerAttention(3, 1, 16, 0.25, None, None, chunk=100),
    "sinks": LayerAttention(4, 2, 64, 0.125, 300, None, sinks=torch.tensor([-9.0, 0, 3, 8])),
    "one KV head": LayerAttention(20, 1, 256, 0.06, None, None),
}
TOLERANCES = {torch.float32: 2e-5, torch.bfloat16: 2e-2, torch.float16: 3e-3}


def dense_attention(layer, query, keys, values, start):
    """One sequence, from the definition, in float64."""
    keys, values = (x.repeat_interleave(layer.heads // layer.kv_heads, 1) for x in (keys, values))
    scores = torch.einsum("qhd,khd->hqk", query.double(), keys.double()) * layer.scale
    if layer.softcap:
        scores = (scores / layer.softcap).tanh() * layer.softcap
    old = torch.arange(len(keys), device=DEVICE)
    new = old[start:, None]
    seen = (old <= new) & (old > new - (layer.window or len(keys)))
    if layer.chunk:
        seen &= old // layer.chunk == new // layer.chunk
    weights = scores.exp() * seen
    total = weights.sum(-1, keepdim=True)
    if layer.sinks is not None:
        total += layer.sinks.exp()[:, None, None]
    return torch.einsum("hqk,khd->qhd", weights / total, values.double())


def check_attention(layer, dtype, sequences, repeats=1):
    """Each sequence is its number of old tokens, and of new ones. Returns the number of parts."""
    torch.manual_seed(0)
    if layer.sinks is not None:
        layer = layer._replace(sinks=layer.sinks.to(DEVICE))
    free = torch.randperm(sum(pages_for(sum(pair)) for pair in sequences) + 1).tolist()
    (cache,) = PagedKV([layer], len(free), dtype, DEVICE).layers
    for tensor in cache:
        tensor.fill_(math.nan)  # as another request might have left it
    spans, queries, expected = [], [], []
    for old, new in sequences:
        pages = [free.pop() for _ in range(pages_for(old + new))]
        slots = Batch([Span([0] * (old + new), 0, pages, 0)]).slots
        pair = [torch.randn(old + new, *shape, device=DEVICE).to(dtype) for shape in layer.shapes]
        for vectors, tensor in zip(pair, cache, strict=True):
            store(vectors, tensor, torch.from_numpy(slots).to(DEVICE))
        spans.append(Span([0] * new, old, pages, 1))
        queries.append(torch.randn(new, layer.heads, layer.head_size, device=DEVICE).to(dtype))
        expected.append(dense_attention(layer, queries[-1], *pair, old))
    assert all(tensor[free[0] * PAGE_SIZE :][:PAGE_SIZE].isnan().all() for tensor in cache)

    query, expected = torch.cat(queries), torch.cat(expected)
    tokens = len(query) + 3  # with padding
    buffer = InputBuffer([layer], tokens, len(spans), max(map(sum, sequences)), DEVICE)
    shape = Shape(tokens, len(spans), buffer.most_tiles(tokens))
    buffer.load(Batch(spans), shape)
    inputs = buffer.views(shape)
    attention = PagedAttention([layer], buffer.most_parts, inputs.tile_tokens, DEVICE)
    outs = torch.full((repeats, *expected.shape), math.nan, dtype=dtype, device=DEVICE)
    for out in outs:
        attention(layer, inputs, query, cache, out)
    assert (outs[0] - expected).abs().max() < TOLERANCES[dtype]
    assert (outs == outs[0]).all()
    return int(inputs.tiles[:, 5].max())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16][: 1 + ON_GPU], ids=str)
@pytest.mark.parametrize("name", LAYERS)
def test_attention_with_short_and_split_contexts(name, dtype):
    assert check_attention(LAYERS[name], dtype, [(0, 1), (799, 1), (30, 5), (0, 3)], 2) == 3


def test_attention_with_the_wide_tiles_of_a_prompt():
    check_attention(LayerAttention(2, 1, 16, 0.25, 90, None), torch.float16, [(9, 260), (520, 2)])


@needs_gpu
@pytest.mark.parametrize("name", LAYERS)
def test_the_parts_of_long_contexts_meet_without_a_race(name):
    sequences = [(20_000, 1), (3000, 4), *((17 * n, 1) for n in range(40))]
    assert check_attention(LAYERS[name], torch.bfloat16, sequences, 200) > 8
    check_attention(LAYERS[name], torch.bfloat16, [(1000, 700), (30_000, 1)], 20)


def mask_of(allowed):
    padded = np.pad(allowed, (0, 64 - len(allowed) % 32), constant_values=True)
    return np.packbits(padded, bitorder="little").view(np.int32)


def random_query(random, width, has_ties):
    def either(*options):
        return options[random.integers(len(options))]

    def some_ids():
        return random.choice(width, random.integers(40), replace=False)

    # Where top-k cuts among equals, the host may take any of them.
    top_k = 0 if has_ties else either(0, 0, 2, 40, width - 1)
    draw = Draw(either(0, 0.3, 1, 2), either(0, 0, 0.05, 1), top_k, either(1, 1, 0.1, 0.9))
    draw = draw._replace(uniform=either(0, random.random(), random.random(), random.random()))
    if not has_ties and either(False, True):
        ids = some_ids()
        biases = 5 * random.standard_normal(len(ids), np.float32)
        draw = draw._replace(repetition_penalty=1.7, repeated=some_ids(), biased=ids, biases=biases)
    mask = either(None, *(mask_of(random.random(width) < x) for x in (0, 0.01, 0.5, 0.99)))
    scale, scored = either(None, "model", "mask"), either((), some_ids().tolist())
    top = either(0, 1) if has_ties else either(0, 1, 5)
    return Query(mask, either(None, draw, draw, draw), scale, scored, top)


def host_answer(row, query, shift=0.0):
    if query.draw:
        query = query._replace(draw=query.draw._replace(uniform=query.draw.uniform + shift))
    return host.read_out(row.float().cpu().numpy().copy(), query)


@pytest.mark.filterwarnings("ignore:invalid value")  # the interpreter, on spoilt rows
@pytest.mark.parametrize("has_ties", [False, True])
def test_the_devices_answers_are_the_hosts(has_ties, monkeypatch):
    width, rows = (50_257, 400) if ON_GPU else (1100, 36)
    if not ON_GPU:  # so that a short row has several of each
        monkeypatch.setattr(sampling_kernels, "_BLOCK", 512)
        monkeypatch.setattr(sampling_kernels, "_CHUNK", 512)
    random = np.random.default_rng(has_ties)
    logits = torch.from_numpy(4 * random.standard_normal((rows, width), np.float32))
    if has_ties:
        logits = (logits * 2).round().div(2).to(torch.bfloat16 if ON_GPU else torch.float16)
    for row in range(0, rows, 7):
        logits[row, random.integers(width)] = (math.nan, math.inf, -math.inf)[row % 3]
    queries = [random_query(random, width, has_ties) for _ in range(rows)]
    answers = readout.read_out(logits.to(DEVICE, copy=True), queries)
    for row, query, found in zip(logits, queries, answers, strict=True):
        expected = host_answer(row, query)
        if found.token != expected.token:  # only a draw on the very edge of a token may differ
            nearby = (host_answer(row, query, shift) for shift in np.linspace(-1e-6, 1e-6, 9))
            expected = next((x for x in nearby if x.token == found.token), expected)
        assert found.token == expected.token, query
        assert found.logprob == pytest.approx(expected.logprob, abs=1e-4, nan_ok=True)
        assert list(found.scores) == pytest.approx(list(expected.scores), abs=1e-4)
        assert [pair[0] for pair in found.top] == [pair[0] for pair in expected.top]
        assert dict(found.top) == pytest.approx(dict(expected.top), abs=1e-4)
    assert rows / 3 < sum(answer.token != NO_TOKEN for answer in answers) < rows


def test_top_k_keeps_exactly_k_of_equal_tokens():
    logits = torch.zeros(8, 64, device=DEVICE)
    logits[:, 50] = 1e-3
    uniforms = [0, 0.2, 0.3, 0.45, 0.55, 0.7, 0.8, 1 - 1e-12]
    queries = [Query(draw=Draw(1.0, top_k=4, uniform=uniform)) for uniform in uniforms]
    tokens = [answer.token for answer in readout.read_out(logits, queries)]
    assert tokens == [0, 0, 1, 1, 2, 2, 50, 50]


def test_an_id_outside_the_logits_never_reaches_the_device():
    with pytest.raises(IndexError, match="64 logits"):
        readout.read_out(torch.zeros(2, 64, device=DEVICE), [Query(scale="model", scored=[64])] * 2)


@needs_gpu
@pytest.mark.parametrize("is_pinned", [False, True])
def test_a_hosts_mask_does_not_wait_for_the_device(is_pinned):
    logits = torch.zeros(64, 128_000, device=DEVICE)
    mask = torch.full((64, 4000), -1, dtype=torch.int32, pin_memory=is_pinned)
    apply_bitmask(logits, mask, range(64))  # builds the kernel
    torch.cuda.synchronize()
    mask[:, 0] = 1
    torch.cuda._sleep(1 << 29)  # cycles, in place of a forward pass
    apply_bitmask(logits, mask, range(64))
    assert not torch.cuda.current_stream().query()
    mask.zero_()  # as a host does for its next step
    assert logits.isinf().nonzero()[:, 1].tolist() == list(range(1, 32)) * 64
