"""Works out which tokens a parser state allows. See `docs/engine.md`."""
