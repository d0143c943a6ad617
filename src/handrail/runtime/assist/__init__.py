"""Keeps the mask from making the model wrong, by revising one value of a reply at a time."""
