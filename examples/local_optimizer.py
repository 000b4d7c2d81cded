"""Register a custom local optimizer, check its contract, and use it in a global search."""

import numpy as np

import dyntunnel


@dyntunnel.register_local_optimizer("compass")
def run_compass_search(problem, x0):
    """Poll both directions along each axis, and halve the step when no trial point improves."""
    x, value = x0, problem.value(x0)
    steps = 0.05 * np.diag(np.minimum(problem.upper - problem.lower, 10))
    for _ in range(20):
        while True:
            trials = np.clip([*(x + steps), *(x - steps)], problem.lower, problem.upper)
            values = [problem.value(trial) for trial in trials]
            if min(values) >= value:
                break
            x, value = trials[np.argmin(values)], min(values)
        steps /= 2
    return x


def evaluate_six_hump_camel(point):
    x, y = point
    return (4 - 2.1 * x**2 + x**4 / 3) * x**2 + x * y + (4 * y**2 - 4) * y**2


dyntunnel.check_local_optimizer("compass")
result = dyntunnel.minimize(
    evaluate_six_hump_camel, [1.6, 0.6], bounds=[(-3, 3), (-2, 2)], local="compass", rng=0
)
print(f"from {result.history[0].fun:.6f} to {result.fun:.6f} in {result.nit} descents")
