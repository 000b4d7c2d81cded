import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from dyntunnel_kmeans import TunnelingKMeans, sweep
from dyntunnel_kmeans.rows import preprocessing
from dyntunnel_kmeans.rows.dataset import Dataset

from .helpers import (
    assert_matches_brute_force,
    compute_squared_distances,
    draw_datasets,
    fit_model,
    ignore_convergence_warning,
    make_documents,
    override_options,
)

pytestmark = ignore_convergence_warning


@given(draw_datasets(300, 12), st.sampled_from(["draft", "quick"]))
def test_sparse_fit_matches_brute_force(dataset, effort):
    X, weights, k = dataset
    X = X * (np.random.default_rng(0).random(X.shape) < 0.6)
    model = fit_model(sparse.csr_array(X), k, weights, effort=effort)
    distances = compute_squared_distances(X, model.cluster_centers_)
    minima, atol = distances.min(axis=1), 1e-24 * np.sum(X * X)
    np.testing.assert_array_equal(model.labels_, model.predict(sparse.csr_array(X)))
    np.testing.assert_allclose(distances[np.arange(len(X)), model.labels_], minima, rtol=1e-9)
    assert model.inertia_ == pytest.approx(weights @ minima, rel=1e-9, abs=atol)
    assert len(set(model.labels_)) == min(k, len(np.unique(X, axis=0)))
    assert model.converged_ or effort == "draft"


def to_csr_with_int64_indices(X):
    X = sparse.csr_array(X)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


def to_csr_with_unsorted_duplicates(X):
    X = sparse.csr_array(X[:, ::-1])
    arrays = X.data.repeat(2) / 2, X.shape[1] - 1 - X.indices.repeat(2), 2 * X.indptr
    return sparse.csr_array(arrays, X.shape)


@pytest.fixture(scope="module")
def dense_model():
    model = fit_model(make_documents(), 5)
    assert_matches_brute_force(model, make_documents())
    return model


@pytest.mark.parametrize(
    "convert",
    [
        sparse.csr_matrix,
        sparse.csc_array,
        sparse.coo_matrix,
        sparse.lil_array,
        to_csr_with_int64_indices,
        to_csr_with_unsorted_duplicates,
        pytest.param(lambda X: sparse.csr_array(X.astype(np.float32)), id="float32"),
        pytest.param(lambda X: sparse.csr_array(X.astype(np.uint8)), id="uint8"),
    ],
)
def test_sparse_format_matches_dense_fit_and_is_not_modified(convert, dense_model):
    X = make_documents()
    sparse_input = convert(X)
    entry_count = sparse_input.nnz
    model = fit_model(sparse_input, 5)
    np.testing.assert_allclose(model.cluster_centers_, dense_model.cluster_centers_, atol=1e-12)
    np.testing.assert_array_equal(model.predict(sparse_input), dense_model.labels_)
    np.testing.assert_allclose(model.transform(sparse_input), dense_model.transform(X), rtol=1e-6)
    assert model.score(sparse_input) == pytest.approx(-dense_model.inertia_)
    assert sparse_input.nnz == entry_count
    np.testing.assert_array_equal(sparse_input.toarray(), X)


def test_boolean_sparse_input():
    assert fit_model(sparse.csr_array(np.eye(4, dtype=bool)), 2).inertia_ == pytest.approx(2)


def test_invalid_entry_is_reported_by_row_and_column():
    X = make_documents()
    model = fit_model(sparse.csr_array(X), 2)
    X[33, 7] = np.nan
    for method in (model.predict, model.transform, model.score, model.partial_fit, model.fit):
        with pytest.raises(ValueError, match="NaN in row 33, column 7"):
            method(sparse.csr_array(X))


def test_pipeline_with_one_hot_encoder():
    X = [[f"a{i % 3}", f"b{i % 3}", f"c{i % 20}"] for i in range(60)]
    pipeline = make_pipeline(OneHotEncoder(), TunnelingKMeans(3, n_init=10, random_state=0))
    assert pipeline.fit_predict(X).tolist() == [2, 1, 0] * 20


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_rare_columns_dropped_for_tunneling_are_in_final_centers(monkeypatch, metric):
    X = sparse.hstack([sparse.csr_array(make_documents()), sparse.eye_array(400)])
    expected = fit_model(X, 5, metric=metric).cluster_centers_
    override_options(
        monkeypatch, preprocessing, max_tunneled_center_values=1, min_tunneled_columns=60
    )
    from_fit = fit_model(X, 5, metric=metric).cluster_centers_
    from_sweep = sweep(X, [4, 5], metric=metric, random_state=0).centers[1]
    from_init = fit_model(X, 5, metric=metric, init=from_sweep).cluster_centers_
    for centers in (from_fit, from_sweep, from_init):
        np.testing.assert_allclose(centers, expected, atol=1e-12)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_fewer_distinct_rows_or_directions_than_clusters_warns(convert, metric):
    X = np.tile(make_documents(5), (100, 1))
    X = X / 7 if metric == "euclidean" else X * np.arange(1, 501)[:, None]
    with pytest.warns(ConvergenceWarning, match=r"clusters \(5\)"):
        model = fit_model(convert(X), 8, metric=metric)
    assert model.converged_
    assert model.labels_.tolist() == model.labels_[:5].tolist() * 100


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("effort", ["draft", "quick"])
def test_column_offsets_are_removed_without_changing_results(effort, dtype):
    rng = np.random.default_rng(0)
    years, depths = rng.integers(2015, 2025, 400), -rng.uniform(900, 903, 400)
    X = np.column_stack([make_documents(), np.zeros(400), years, depths]).astype(dtype)
    sparse_input = sparse.csr_array(X)
    reduced = preprocessing.reduce_dataset(Dataset(sparse_input, None, 6, 1)).dataset
    assert abs(reduced.data.data).max() <= 30
    model = fit_model(sparse_input, 6, effort=effort)
    assert_matches_brute_force(model, X.astype(float))
    np.testing.assert_array_equal(model.labels_, model.predict(sparse_input))
    expected_distances = compute_squared_distances(X, model.cluster_centers_)
    np.testing.assert_allclose(model.transform(sparse_input) ** 2, expected_distances, rtol=1e-5)
    assert -model.score(sparse_input) == pytest.approx(model.inertia_, rel=1e-10)
    refitted = fit_model(sparse_input, 6, effort="draft", init=model.cluster_centers_)
    assert refitted.inertia_ == pytest.approx(model.inertia_, rel=1e-2)
    assert (sparse_input != sparse.csr_array(X)).nnz == 0


@pytest.mark.parametrize("invalid_value", [np.nan, np.inf, 1e200])
def test_constant_invalid_column_is_not_removed_as_offset(invalid_value):
    model = fit_model(sparse.csr_array(np.full((200, 2), 7.0)), 2)
    assert (model.inertia_, model.cluster_centers_.tolist()) == (0, [[7, 7]] * 2)
    with pytest.raises(ValueError, match="row 0, column 1"):
        model.predict(sparse.csr_array(np.full((200, 2), [7, invalid_value])))
