"""Tables and buffers: the code that holds raw pointers."""
