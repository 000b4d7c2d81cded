"""Save the manual's figures to the current directory."""

import numpy as np
from matplotlib import pyplot
from sklearn.datasets import load_iris

import dyntunnel
import dyntunnel_kmeans


def evaluate_landscape(x):
    return 0.1 * ((x[0] - 3.5) ** 2 + (x[1] - 1) ** 2) - np.cos(2 * x[0]) - np.cos(2 * x[1])


def run_gradient_descent(problem, x):
    """Short fixed steps give a smoother plotted path than the default optimizer's long ones."""
    for _ in range(40):
        x = x - 0.1 * problem.gradient(x)
    return x


bounds = [(-5, 5), (-4.5, 2.5)]
outside_disk = {"type": "ineq", "fun": lambda x: np.hypot(x[0] - 1.7, x[1] + 1.6) - 1}
components = {"local": run_gradient_descent, "escape": "yao"}
result = dyntunnel.minimize(
    evaluate_landscape, [-4.1, -4], bounds=bounds, constraints=outside_disk, rng=0, **components
)
_, ax = pyplot.subplots(figsize=(8, 5), layout="constrained")
dyntunnel.plot_landscape(evaluate_landscape, bounds, result, ax, constraints=outside_disk)
pyplot.savefig("landscape.png", dpi=100)


def evaluate_eggholder(x):
    a, b = x[:-1], x[1:] + 47
    return -np.sum(b * np.sin(np.sqrt(abs(b + a / 2))) + a * np.sin(np.sqrt(abs(a - b))))


dyntunnel.plot_history(dyntunnel.minimize(evaluate_eggholder, bounds=[(-512, 512)] * 6, rng=0))
pyplot.savefig("history.png", dpi=100)

X = load_iris().data
sweep = dyntunnel_kmeans.sweep(X, range(1, 11), random_state=0)
_, (sweep_ax, cluster_ax) = pyplot.subplots(ncols=2, figsize=(10, 4), layout="constrained")
dyntunnel_kmeans.plot_sweep(sweep, sweep_ax)
dyntunnel_kmeans.plot_clusters(X, sweep.estimator, cluster_ax)
pyplot.savefig("clusters.png", dpi=100)
print("saved landscape.png, history.png and clusters.png")
