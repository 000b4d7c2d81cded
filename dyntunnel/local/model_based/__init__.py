"""Descent on a Gaussian-process model of the evaluations."""
