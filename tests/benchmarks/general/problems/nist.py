"""NIST's certified nonlinear regression problems, read from a directory of its .dat files."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..case import NONBINDING_BUDGET, Case

FORMULA_NAMES = {name: getattr(np, name) for name in ("exp", "log", "sin", "cos", "arctan", "pi")}


class Regression(NamedTuple):
    residuals: Callable
    #: The two published starting points, of shape (2, parameters).
    starts: np.ndarray
    #: The certified values.
    parameters: np.ndarray
    standard_errors: np.ndarray
    #: The residual sum of squares at or below which the problem counts as solved.
    target: float


def list_regressions(directory):
    return sorted(path.stem for path in directory.glob("*.dat"))


def read_regression(path):
    text = path.read_text()
    response, model = re.search(r"^\s*(y|log\[y\])\s*=(.*?)\+\s*e\s*$", text, re.M | re.S).groups()
    formula = " ".join(f"({model}) - {response}".translate(str.maketrans("[]", "()")).split())
    table = np.array([row.split() for row in re.findall(r"^\s*b\d+ =(.*)", text, re.M)], float)
    header, *rows = text.rpartition("Data:")[2].strip().splitlines()
    namespace = FORMULA_NAMES | dict(zip(header.split(), np.loadtxt(rows).T, strict=True))
    parameter_names = [f"b{index + 1}" for index in range(len(table))]
    if unknown := set(re.findall(r"[A-Za-z_]\w*", formula)) - {*namespace, *parameter_names}:
        raise ValueError(f"{path}: model {formula!r} uses unknown names {sorted(unknown)}")
    compute_residuals = eval(f"lambda {', '.join(parameter_names)}: {formula}", dict(namespace))
    certified_sum = float(re.search(r"Residual Sum of Squares:(.*)", text)[1])
    # The second term matters only where the certified sum is itself rounding error.
    target = certified_sum * (1 + 1e-6) + 1e-22 * namespace["y"] @ namespace["y"]
    starts, parameters, standard_errors = table[:, :2].T, table[:, 2], table[:, 3]
    return Regression(lambda b: compute_residuals(*b), starts, parameters, standard_errors, target)


def make_published_start_case(directory, name, seed):
    regression = read_regression(directory / f"{name}.dat")
    return _make_case(regression, regression.starts[seed % 2])


def make_poor_start_case(directory, name, seed):
    """Start from ones for every third seed, else from the certified values times 0.1 to 10."""
    regression = read_regression(directory / f"{name}.dat")
    factors = 10 ** np.random.default_rng([seed, 1]).uniform(-1, 1, len(regression.parameters))
    x0 = regression.parameters * factors if seed % 3 else np.ones(len(factors))
    return _make_case(regression, x0)


def _make_case(regression, x0):
    residuals, target = regression.residuals, regression.target
    return Case(residuals, x0, x0, NONBINDING_BUDGET, target, "residuals", is_bounded=False, x0=x0)
