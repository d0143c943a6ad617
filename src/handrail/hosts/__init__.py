"""Adapters that run Handrail inside other inference engines, one module for each."""
