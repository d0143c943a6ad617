"""The wire protocols. Each maps its body onto a `Job`, and writes a `Generation` back."""
