"""The one path from a typed request to its reply, under every protocol and `LLM`."""
