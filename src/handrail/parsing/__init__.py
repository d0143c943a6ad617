"""Parser states, and how they move over bytes and tokens."""
