"""Tables, buffers and other code that holds raw pointers. Each module states its invariants."""
