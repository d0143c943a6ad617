"""HTTP itself: access, bodies read within limits, and replies to clients that may be gone."""
