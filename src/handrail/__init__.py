"""Structured output for language models."""
