import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray
from distributed import Client, LocalCluster

from dyntunnel_kmeans import TunnelingKMeans

from .helpers import assert_matches_brute_force, fit_model, make_blobs


def fit_six_clusters(X, weights=None, **params):
    return fit_model(X, 6, weights, **{"effort": "quick", **params})


@pytest.mark.parametrize(("row_count", "chunks"), [(90, (40, 2)), (30_000, (7000, 3))])
def test_dask_array_matches_in_memory_fit(row_count, chunks):
    X, weights = make_blobs(row_count, 3, 6), np.arange(row_count) % 3.0
    weights[: chunks[0]] = 0
    dask_array = da.from_array(X, chunks)
    model = fit_six_clusters(dask_array, weights)
    assert model.inertia_ == pytest.approx(fit_six_clusters(X, weights).inertia_, rel=0.005)
    assert_matches_brute_force(model, X, weights)
    assert isinstance(model.labels_, da.Array)
    np.testing.assert_array_equal(model.transform(dask_array).compute(), model.transform(X))
    assert model.score(dask_array, sample_weight=weights) == pytest.approx(-model.inertia_)


@pytest.mark.parametrize(
    ("column_count", "params"), [(3, {"effort": "draft"}), (3, {"metric": "cosine"}), (1, {})]
)
def test_draft_cosine_and_one_column_match_in_memory_fit(column_count, params):
    X = make_blobs(200_000, column_count, 6)
    model = fit_six_clusters(da.from_array(X, 60_000), **params)
    assert model.inertia_ == pytest.approx(fit_six_clusters(X, **params).inertia_, rel=0.005)
    np.testing.assert_array_equal(model.labels_, model.predict(X))


def test_dask_dataframe_series_and_xarray_input():
    X = make_blobs(900, 2, 6).round()
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "c": X[:, 0] > 0}).astype({"b": "Int64"})
    weights = pd.Series(np.arange(900) % 3)
    model = fit_six_clusters(dd.from_pandas(frame, 3), dd.from_pandas(weights, 2))
    np.testing.assert_allclose(model.inertia_, fit_six_clusters(frame, weights).inertia_)
    assert list(model.feature_names_in_) == ["a", "b", "c"]
    model = fit_six_clusters(xarray.DataArray(da.from_array(X, 300)))
    assert model.inertia_ == pytest.approx(fit_six_clusters(X).inertia_)
    frame.loc[700, "b"] = None
    with pytest.raises(ValueError, match="NaN in row 700, column 1"):
        fit_six_clusters(dd.from_pandas(frame, 3))


def test_in_memory_xarray_is_not_mistaken_for_dask():
    X = make_blobs(90, 2, 3)
    np.testing.assert_array_equal(
        fit_model(xarray.DataArray(X), 3).labels_, fit_model(X, 3).labels_
    )


def test_invalid_value_is_reported_by_global_row_index():
    X = make_blobs(5000, 2, 3)
    with pytest.raises(ValueError, match="negative in row 0"):
        fit_six_clusters(da.from_array(X, 1000), -np.ones(5000))
    X[4321, 1] = np.nan
    with pytest.raises(ValueError, match="row 4321"):
        fit_six_clusters(da.from_array(X, 1000))


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")
def test_fit_on_distributed_cluster():
    X = da.random.default_rng(0).random((400_000, 2), chunks=(100_000, 2))
    expected = fit_six_clusters(X.compute()).inertia_
    # Even without a dashboard the scheduler serves HTTP, by default on the fixed port 8787.
    scheduler_kwargs = {"dashboard_address": "127.0.0.1:0"}
    cluster = LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs=scheduler_kwargs,
    )
    with cluster, Client(cluster):
        assert fit_six_clusters(X).inertia_ == pytest.approx(expected, rel=0.005)


def test_masked_values_are_rejected():
    X = np.random.default_rng(0).random((100, 2))
    model = TunnelingKMeans(2).fit(da.ma.masked_greater(da.from_array(X, (30, 2)), 1))
    masked = da.ma.masked_greater(da.from_array(X, (30, 2)), 0.9)
    for method in (model.fit, model.partial_fit, model.score, lambda X: model.predict(X).compute()):
        with pytest.raises(ValueError, match="X has masked values"):
            method(masked)
    for rows, weights in ((da.from_array(X), masked[:, 0]), (X, masked[:, 0].compute())):
        with pytest.raises(ValueError, match="sample_weight has masked values"):
            model.fit(rows, sample_weight=weights)


def test_partial_fit_accepts_dask_batch_of_zero_weights():
    X = da.from_array(np.array([[0.0, 0], [2, 2], [10, 10]]))
    model = TunnelingKMeans(2).partial_fit(X, sample_weight=np.zeros(3))
    model.partial_fit(X + 1).partial_fit(X + 50, sample_weight=0)
    np.testing.assert_allclose(model.cluster_centers_, [[2, 2], [11, 11]])
