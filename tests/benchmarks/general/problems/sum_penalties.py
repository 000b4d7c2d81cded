"""Allocation problems whose sum constraints are L1 penalties, as for a bound-constrained solver."""

import numpy as np

from ..case import Case

BUDGET = 20_000


def make_portfolio_objective(dimension, rng):
    """Risk minus return, plus a concave fee on each holding."""
    factors, returns = rng.normal(0, 0.15, (4, dimension)), rng.uniform(0.02, 0.15, dimension)
    covariance = factors.T @ factors + np.diag(rng.uniform(0.01, 0.06, dimension))

    def evaluate(x):
        return 2 * x @ covariance @ x - returns @ x + 0.02 * np.sqrt(x).sum() + abs(x.sum() - 1)

    return evaluate


def make_advertising_objective(dimension, rng):
    """Lost sales, where each channel has a sigmoid response to spending."""
    market_sizes, thresholds = rng.uniform(1, 3, dimension), rng.uniform(0.2, 0.7, dimension)

    def evaluate(x):
        return market_sizes @ (1 / (1 + (x / thresholds) ** 4)) + 20 * abs(x.sum() - dimension / 4)

    return evaluate


def make_transport_objective(dimension, rng):
    """A transportation problem with five sources and concave shipping costs."""
    shape = 5, dimension // 5
    unit_costs, feasible_flows = rng.uniform(1, 10, shape), rng.uniform(0, 0.4, shape)

    def evaluate(x):
        flows = x.reshape(shape)
        violation = sum(abs((flows - feasible_flows).sum(axis)).sum() for axis in (0, 1))
        return np.sum(unit_costs * flows**0.7) + 50 * violation

    return evaluate


FAMILIES = {
    "portfolio": make_portfolio_objective,
    "advertising": make_advertising_objective,
    "transport": make_transport_objective,
}
NAMES = [f"{family} {dimension}" for family in FAMILIES for dimension in (20, 40)]


def make_case(name, _seed):
    family, dimension = name.split()[0], int(name.split()[1])
    objective = FAMILIES[family](dimension, np.random.default_rng(dimension))
    return Case(objective, np.zeros(dimension), np.ones(dimension), BUDGET)
