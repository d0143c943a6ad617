"""What a request asks of the sampler, checked before any work is queued."""

from handrail.sampling.params import SamplingParams

__all__ = ["SamplingParams"]
