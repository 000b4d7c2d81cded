"""Checks of gradients, scales and minima, and the detection of divergence."""
