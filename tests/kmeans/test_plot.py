import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.sparse import coo_array
from sklearn.pipeline import make_pipeline

from dyntunnel_kmeans import TunnelingKMeans, plot_clusters, plot_sweep, sweep

from .helpers import make_blobs


@pytest.mark.parametrize("column_count", [1, 2, 5])
def test_plot_clusters_draws_centers_at_means_and_does_not_parse_names(column_count):
    X = make_blobs(200, column_count, 3)
    model, invalid_mathtext_names = TunnelingKMeans(3).fit(X), [r"$\broken{$"] * column_count
    ax = plot_clusters(X, model, Figure().subplots(), invalid_mathtext_names)
    ax.figure.draw_without_rendering()
    points, centers = (np.asarray(collection.get_offsets()) for collection in ax.collections)
    means = [points[model.labels_ == j].mean(axis=0) for j in range(3)]
    np.testing.assert_allclose(centers, means, atol=1e-9)


@pytest.mark.parametrize("column_count", [2, 9])
def test_plot_clusters_draws_sparse_rows_like_dense_rows(column_count):
    X = make_blobs(200, column_count, 3)
    model = TunnelingKMeans(3, metric="cosine").fit(X)
    axes = (plot_clusters(rows, model, Figure().subplots()) for rows in (X, coo_array(5 * X)))
    # The sign of a principal component is arbitrary.
    dense, sparse = (abs(np.asarray(ax.collections[0].get_offsets())) for ax in axes)
    np.testing.assert_allclose(sparse, dense, atol=1e-8)


def test_plot_clusters_rejects_pipeline():
    X = make_blobs(100, 2, 3, spread=8)
    with pytest.raises(TypeError, match=r"pipeline\[-1\]"):
        plot_clusters(X, make_pipeline(TunnelingKMeans(3)).fit(X))


def test_plot_sweep_draws_inertias_and_scores():
    result = sweep(make_blobs(200, 2, 3), range(1, 6), effort="quick", random_state=0)
    ax = plot_sweep(result, Figure().subplots())
    inertia_ax, score_ax = ax.figure.axes
    assert ax is inertia_ax
    np.testing.assert_array_equal(inertia_ax.lines[0].get_ydata(), result.inertias)
    np.testing.assert_array_equal(score_ax.lines[0].get_ydata(), result.scores)
