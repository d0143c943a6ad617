"""The HTTP server: wire protocols mapped onto one internal request, and the model process."""
