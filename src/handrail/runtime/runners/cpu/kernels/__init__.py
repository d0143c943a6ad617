"""The CPU kernels. setup.py joins these files into one, and compiles it for each instruction set.

So they share one namespace, can inline each other's functions, and are never imported themselves.

Each output is summed in the same order whatever else is in the batch, so a sequence's logits do
not depend on its neighbours, down to the last bit.

Nothing here checks an index: the modules beside this package build every array that is passed in.
"""
