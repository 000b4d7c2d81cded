"""Invalid input raises an error that names its cause."""

import numpy as np
import pytest
from scipy import sparse

from .helpers import fit_model, make_blobs, make_column


@pytest.mark.parametrize(
    ("X", "weights", "params", "message"),
    [
        (make_column(0, 1, 2), [1, -1, 1], {}, "negative in row 1"),
        (make_column(0, 1, 2), [1, 1, np.nan], {}, "NaN in row 2"),
        (make_column(0, 1, 2), [0, 0, 0], {}, "zero in all rows"),
        (make_column(0, 1, 2), [0, 1, 1e30], {}, r"largest sample_weight, 1e\+30"),
        (make_column(0, 1, 2), [0, 0, 1e-30], {}, "largest sample_weight, 1e-30"),
        (make_column(0, 1, 2), [1, 1], {}, "3 rows"),
        (make_column(0, np.nan, np.inf), None, {}, "NaN in row 1"),
        (make_column(0, 1, -np.inf), None, {}, "infinity in row 2"),
        (make_column(0, 1, 1e200), None, {}, "rescale"),
        (make_column(0, 1e-200, 2e-200), None, {}, "rescale"),
        (make_column(0), None, {}, "n_samples=1 should be >= n_clusters=2"),
        (np.ma.masked_equal(make_column(0, 1, 2), 1), None, {}, "masked"),
        (make_column(0, 1), None, {"effort": "hard"}, "effort"),
        (make_column(0, 1), None, {"init": "kmeans"}, "init"),
        (make_column(0, 1), None, {"init": make_column(0)}, "init has shape"),
        (make_column(0, 1), None, {"max_time": -1}, "max_time"),
        (make_column(0, 1), None, {"n_jobs": 0}, "n_jobs"),
        (make_column(0, 1), None, {"init": make_column(0, 1e200)}, "init contains"),
        (make_column(0, 1), None, {"metric": "manhattan"}, "metric"),
        (make_column(0, 0), None, {"metric": "cosine"}, "not all zeros"),
        (make_column(0, 1), None, {"max_iter": 0}, "max_iter"),
        (make_column(0, 1), None, {"n_init": "all"}, "n_init"),
        (make_column(0, 1), None, {"algorithm": "full"}, "algorithm"),
    ],
)
def test_fit_rejects_invalid_input(X, weights, params, message):
    with pytest.raises(ValueError, match=message):
        fit_model(X, 2, weights, **params)


@pytest.mark.parametrize("method", ["predict", "transform", "score"])
@pytest.mark.parametrize("column_count", [2, 40])
@pytest.mark.parametrize("invalid_value", [np.nan, np.inf])
def test_fitted_model_rejects_non_finite_values(method, column_count, invalid_value):
    X = make_blobs(20, column_count, 2)
    model = fit_model(X, 2)
    X[7, 1] = invalid_value
    with pytest.raises(ValueError, match="row 7, column 1"):
        getattr(model, method)(X)


def test_failed_refit_leaves_model_unchanged():
    model = fit_model(make_column(0, 1, 9), 2)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(np.full((4, 3), np.nan))
    assert model.predict(make_column(8)).tolist() == [1]


def test_predict_rejects_replaced_centers_of_wrong_shape():
    model = fit_model(make_column(0, 1, 9), 2)
    model.cluster_centers_ = np.zeros((2, 5))
    with pytest.raises(ValueError, match="cluster_centers_ has shape"):
        model.predict(make_column(8))


def test_fit_rejects_too_many_clusters():
    with pytest.raises(ValueError, match="limit"):
        fit_model(sparse.eye_array(1_000_000).tocsr(), 201)
    with pytest.raises(ValueError, match="limit"):
        fit_model(np.zeros((30_000, 1)), 30_000)
