"""The runner on Handrail's own compiled CPU kernels."""
