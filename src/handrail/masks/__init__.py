"""Works out which tokens a parser state allows."""
