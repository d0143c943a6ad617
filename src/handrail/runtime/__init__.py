"""Runs a model: scheduler, KV cache, model runners and sampler."""
