"""One small term language, and the front ends that lower to it."""
