"""Bayesian optimization: from the evaluations so far to the next point to evaluate."""
