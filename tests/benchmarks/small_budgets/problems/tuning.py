"""The development problems that tune scikit-learn models."""

from functools import cache

import numpy as np
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, SVR

from ..task import Range, Task, make_integer_range, make_log_range
from .common import (
    compute_validation_brier_score,
    compute_validation_error_rate,
    compute_validation_mse,
    load_split,
)


@cache
def load_digit_folds():
    X, y = (array[:200] for array in load_digits(return_X_y=True))
    folds = StratifiedKFold(2).split(X, y)
    return [(X[training], y[training], X[test], y[test]) for training, test in folds]


def evaluate_svc(**parameters):
    model = SVC(**parameters, max_iter=2000)
    return np.mean([compute_validation_error_rate(model, fold) for fold in load_digit_folds()])


def evaluate_svr(**parameters):
    return compute_validation_mse(
        SVR(**parameters, max_iter=2000), load_split("diabetes", 150, 200)
    )


def evaluate_boosting(**parameters):
    model = GradientBoostingRegressor(**parameters, random_state=0)
    return compute_validation_mse(model, load_split("diabetes", 150, 290))


def evaluate_neighbors(n_components, whiten, **parameters):
    model = make_pipeline(
        PCA(n_components, whiten=whiten, svd_solver="covariance_eigh"),
        KNeighborsClassifier(**parameters, algorithm="brute"),
    )
    return compute_validation_brier_score(model, load_split("digits", 200, 200, standardize=False))


def evaluate_sgd(**parameters):
    model = SGDClassifier(**parameters, penalty="elasticnet", tol=None, random_state=0)
    return compute_validation_brier_score(model, load_split("breast_cancer", 200, 369))


def evaluate_perceptron(width, **parameters):
    model = MLPClassifier((width,), **parameters, max_iter=6, random_state=0)
    return compute_validation_brier_score(model, load_split("digits", 200, 300))


TASKS = {
    "svc": Task(
        evaluate_svc,
        {
            "C": make_log_range(1e-3, 1e3),
            "gamma": make_log_range(1e-6, 10),
            "kernel": ["rbf", "poly", "sigmoid"],
            "degree": make_integer_range(2, 5),
        },
        budget=60,
    ),
    "svr": Task(
        evaluate_svr,
        {
            "C": make_log_range(1e-2, 1e5),
            "gamma": make_log_range(1e-5, 10),
            "epsilon": make_log_range(0.01, 100),
        },
        budget=36,
    ),
    "boosting": Task(
        evaluate_boosting,
        {
            "n_estimators": make_integer_range(3, 30, log=True),
            "learning_rate": make_log_range(0.01, 1),
            "max_depth": make_integer_range(1, 6),
            "min_samples_leaf": make_integer_range(1, 50, log=True),
            "subsample": Range(0.3, 1),
            "max_features": Range(0.1, 1),
        },
        budget=60,
    ),
    "neighbors": Task(
        evaluate_neighbors,
        {
            "n_components": make_integer_range(2, 50),
            "whiten": [False, True],
            "n_neighbors": make_integer_range(1, 50, log=True),
            "weights": ["uniform", "distance"],
            "metric": ["euclidean", "manhattan", "chebyshev", "cosine"],
        },
        budget=50,
    ),
    "sgd": Task(
        evaluate_sgd,
        {
            "loss": ["log_loss", "modified_huber"],
            "alpha": make_log_range(1e-6, 1),
            "l1_ratio": Range(0, 1),
            "learning_rate": ["constant", "invscaling", "optimal"],
            "eta0": make_log_range(1e-5, 1),
            "power_t": Range(0.1, 0.9),
            "max_iter": make_integer_range(1, 30, log=True),
        },
        budget=70,
    ),
    "perceptron": Task(
        evaluate_perceptron,
        {
            "width": make_integer_range(4, 64, log=True),
            "activation": ["relu", "tanh", "logistic"],
            "learning_rate_init": make_log_range(1e-4, 1),
            "alpha": make_log_range(1e-6, 10),
            "batch_size": make_integer_range(32, 200, log=True),
        },
        budget=60,
    ),
}
