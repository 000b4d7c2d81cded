"""Utilities for the tuning and calibration problems."""

from functools import cache

import numpy as np
from sklearn import datasets

from ...general.protocols import round_to_four_digits
from ..task import Task


@cache
def load_split(name, training_size, validation_size, standardize=True):
    """Return the training X and y and the validation X and y of a bundled data set."""
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    training, validation = order[:training_size], order[training_size:][:validation_size]
    if standardize:
        X = (X - X[training].mean(axis=0)) / (X[training].std(axis=0) + 0.01 * X.std())
    return X[training], y[training], X[validation], y[validation]


def compute_validation_mse(model, split):
    X, y, validation_X, validation_y = split
    return np.mean((model.fit(X, y).predict(validation_X) - validation_y) ** 2)


def compute_validation_error_rate(model, split):
    X, y, validation_X, validation_y = split
    return np.mean(model.fit(X, y).predict(validation_X) != validation_y)


def compute_validation_brier_score(model, split):
    X, y, validation_X, validation_y = split
    probabilities = model.fit(X, y).predict_proba(validation_X)
    return np.mean(np.sum((probabilities - (validation_y[:, None] == model.classes_)) ** 2, axis=1))


def make_calibration_task(simulate, variables, budget, is_rounded=False, **options):
    """Minimize the RMS error of `simulate` against its output at the truth with 3% noise.

    `variables` maps each name to its range and its true value. With `is_rounded`, the error has
    four significant digits, as if it were parsed from a program's output.
    """
    exact = simulate(**{name: value for name, (_, value) in variables.items()})
    measured = exact * np.random.default_rng(0).normal(1, 0.03, exact.shape)

    def compute_loss(**parameters):
        error = np.sqrt(np.mean((simulate(**parameters) - measured) ** 2))
        return round_to_four_digits(error) if is_rounded else error

    ranges = {name: variable for name, (variable, _) in variables.items()}
    return Task(compute_loss, ranges, budget, **options)
