"""Minimize a user-defined objective: Shubert's function, which has 760 local minima."""

import numpy as np

import dyntunnel


def evaluate_shubert(x):
    j = np.arange(1, 6)
    return np.prod([np.sum(j * np.cos((j + 1) * coordinate + j)) for coordinate in x])


result = dyntunnel.minimize(evaluate_shubert, x0=[0, 0], bounds=[(-10, 10), (-10, 10)], rng=0)

for step in result.history:
    print(f"{step.fun:12.6f} after {step.nfev:4} evaluations, found by {step.escape}")
print(f"minimum {result.fun:.6f} at {result.x.round(4)}")
print(result.message)
