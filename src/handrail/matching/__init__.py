"""The compiler, the matcher and their masks."""
