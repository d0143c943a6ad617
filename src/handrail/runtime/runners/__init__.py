"""What runs a forward pass and samples from it: one runner for each kind of device."""
