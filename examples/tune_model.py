"""Tune a scikit-learn classifier with 30 cross-validations."""

from sklearn.datasets import load_digits
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

import dyntunnel
from dyntunnel import Choice, Integer, Real

X, y = (array[:300] for array in load_digits(return_X_y=True))
bounds = {
    "C": Real(1e-3, 1e3, log=True),
    "gamma": Real(1e-6, 10, log=True),
    "kernel": Choice(["rbf", "poly", "sigmoid"]),
    "degree": Integer(2, 5),
}


def compute_error_rate(parameters):
    return 1 - cross_val_score(SVC(**parameters), X, y, cv=2).mean()


# A small max_evals is all that it takes to make the search use a surrogate model.
result = dyntunnel.minimize(compute_error_rate, bounds=bounds, max_evals=30, rng=0)
print(result.x)
print(f"error rate {result.fun:.3f} after {result.nfev} evaluations")
