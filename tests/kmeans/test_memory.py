"""Peak memory, as tracemalloc measures it. A small fit first keeps compilation out of the peak."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

from .helpers import fit_model, make_documents


def measure_peak_bytes(function):
    """Return the function's result, and its peak allocation."""
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("shape", "k", "max_bytes"), [((40_000, 2), 500, 30e6), ((500_000, 48), 4, 70e6)]
)
def test_fit_allocates_neither_distance_matrix_nor_copy_of_input(shape, k, max_bytes):
    X = np.random.default_rng(0).random(shape, np.float32)
    fit_model(X[:3000], 3, effort="quick")
    _, peak_bytes = measure_peak_bytes(
        lambda: fit_model(X, k, effort="quick", tol=1e-3, n_jobs=2).predict(X)
    )
    assert peak_bytes < max_bytes < max(X.nbytes, 4 * len(X) * k)


def test_wide_sparse_input_is_never_densified():
    X = sparse.csr_array(make_documents(3000))
    X = sparse.csr_array((X.data, X.indices * 3000, X.indptr), (3000, 1 << 20))
    fit_model(X[:99], 2, effort="quick").transform(X[:99])

    def fit_and_apply():
        model = fit_model(X, 5, effort="quick")
        model.predict(X)
        model.transform(X)
        return model

    model, peak_bytes = measure_peak_bytes(fit_and_apply)
    assert peak_bytes < 5 * model.cluster_centers_.nbytes
    assert len({(label, i % 5) for i, label in enumerate(model.labels_)}) == 5
