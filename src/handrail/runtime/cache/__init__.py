"""The bookkeeping of the KV cache."""
