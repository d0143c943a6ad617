"""Reads a model's configuration, tokenizer and weights."""
