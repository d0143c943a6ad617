"""With no GPU, builds every kernel of a pass for the compute capability in the argument.

The model has a real shape, on tensors that hold no values. They raise at any read by the host,
which a CUDA graph could not hold either. It is a script because Triton cannot both interpret and
compile in one process.
"""

import sys
from types import SimpleNamespace

import torch
import transformers
import triton
from triton.backends.compiler import GPUTarget

from handrail.matching import bitmask_triton
from handrail.runtime.runners.attention import NAME, LayerAttention, plug_in
from handrail.runtime.runners.cuda import attention, sampling_kernels
from handrail.runtime.runners.cuda.inputs import Shape
from handrail.runtime.runners.cuda.runner import CudaRunner
from handrail.runtime.runners.layout import Layout
from handrail.runtime.sizing import BatchLimits

LEAST_SHARED_MEMORY = 99 << 10  # of any card since compute capability 8.0
built = {}


def build_only(kernel, grid):
    def build(*args, **options):
        built[kernel.run(*args, grid=grid, warmup=True, **options)] = kernel

    return build


def run_passes():
    shape = {"hidden_size": 4096, "head_dim": 128, "num_attention_heads": 32}
    config = transformers.Qwen3Config(**shape, num_key_value_heads=8, num_hidden_layers=1)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    plug_in(model, NAME)
    plain = LayerAttention(32, 8, 128, 128**-0.5, None, None)
    rich = plain._replace(window=4096, softcap=50.0, chunk=8192, sinks=torch.empty(32))
    runner = CudaRunner(model, Layout((plain,)), BatchLimits(64, 2048, 1), 4096)
    runner._inputs.load = lambda *_: None
    logits = runner.rehearse(1, 1)
    inputs = runner._inputs.views(Shape(2048, 1, 2048))
    query = torch.empty(2048, 32, 128, dtype=torch.bfloat16)
    runner._attention(rich, inputs, query, runner.kv.layers[0], torch.empty_like(query))
    masks = torch.empty(1, config.vocab_size // 32, dtype=torch.int32)
    for adjusted in (None, logits.float()):
        sampling_kernels.answer(logits, adjusted, masks, torch.empty(1, 8))
    bitmask_triton.apply_with_triton(logits, masks, None)


def main():
    target = GPUTarget("cuda", int(sys.argv[1]), 32)
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0,
            get_current_stream=lambda _: 0,
            get_current_target=lambda: target,
        )
    )
    triton.JITFunction.__getitem__ = build_only
    with torch.device("meta"), torch.no_grad():
        run_passes()
    assert set(built.values()) == {
        *(attention._attend, attention._store, bitmask_triton._forbid),
        *(sampling_kernels._survey, sampling_kernels._choose),
    }
    for kernel in built:
        assert kernel.asm["cubin"] and kernel.metadata.shared <= LEAST_SHARED_MEMORY, kernel.name


if __name__ == "__main__":
    main()
