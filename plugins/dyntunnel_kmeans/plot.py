"""Plots of a clustering and of a sweep over k."""

# Otherwise `inspect.signature` would evaluate the names that only type checkers import.
from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import issparse
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

from dyntunnel import require_extra

from .parameters import get_fitted_metric

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from .estimator import TunnelingKMeans
    from .sweeping import Sweep

MAX_PLOTTED_ROWS = 20_000
MAX_NUMBERED_CENTERS = 30


def plot_clusters(
    X: Any, model: TunnelingKMeans, ax: Axes | None = None, names: Sequence[str] | None = None
) -> Axes:
    """Plot the rows, colored by cluster, and the numbered centers.

    Data with more than two columns is projected on its first two principal components. Large data
    is sampled to 20,000 rows. With the cosine metric, rows are normalized to unit length.

    Parameters
    ----------
    X : array_like or sparse array of shape (n_samples, n_features)
        The rows.
    model : TunnelingKMeans
        A fitted estimator.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default those of a new figure.
    names : sequence of str, optional
        The column names; by default the model's `feature_names_in_`.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not hasattr(model, "metric"):
        raise TypeError(
            f"model must be a TunnelingKMeans, not a {type(model).__name__}; for a pipeline, pass "
            "pipeline[:-1].transform(X) and pipeline[-1]"
        )
    ax = _get_or_create_axes(ax)
    from matplotlib import colormaps

    sample = _sample_rows(X)
    labels = np.asarray(model.predict(sample))
    # Sparse PCA needs more rows and columns than components.
    rows = sample if issparse(sample) and min(sample.shape) > 2 else _to_float_array(sample)
    rows = normalize(rows) if get_fitted_metric(model) == "cosine" else rows
    centers, column_count = model.cluster_centers_, rows.shape[1]
    default_names = [f"column {index + 1}" for index in range(column_count)]
    axis_names = list(
        getattr(model, "feature_names_in_", default_names) if names is None else names
    )
    if column_count == 1:
        rows = np.column_stack([rows, labels])
        centers = np.column_stack([centers, range(len(centers))])
        axis_names.append("cluster")
    elif column_count > 2:
        rows, centers = _project_on_principal_components(rows, centers)
        axis_names = ["first principal component", "second principal component"]

    colormap = colormaps["tab10" if len(centers) <= 10 else "tab20"]
    marker_size, colors = np.clip(5000 / len(rows), 2, 25), colormap(labels % colormap.N)
    colors[labels < 0] = 0, 0, 0, 1  # Outliers are black.
    ax.scatter(rows[:, 0], rows[:, 1], marker_size, colors, alpha=0.7, linewidths=0)
    is_numbered = len(centers) <= MAX_NUMBERED_CENTERS
    ax.scatter(
        centers[:, 0], centers[:, 1], 170 if is_numbered else 15, "white", edgecolors="black"
    )
    for label, (x, y) in enumerate(centers if is_numbered else []):
        ax.text(x, y, str(label), ha="center", va="center_baseline", fontsize=8)
    ax.set_xlabel(axis_names[0], parse_math=False)
    ax.set_ylabel(axis_names[1], parse_math=False)
    ax.set_title(f"{len(centers)} clusters, inertia {model.inertia_:.6g}")
    return ax


def plot_sweep(result: Sweep, ax: Axes | None = None) -> Axes:
    """Plot the inertia and the Calinski-Harabasz score against k, and mark the suggested k.

    Parameters
    ----------
    result : Sweep
        The result of `sweep`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    ax = _get_or_create_axes(ax)
    ax.plot(result.ks, result.inertias, marker="o", label="inertia")
    score_ax = ax.twinx()
    score_ax.plot(result.ks, result.scores, color="tab:green", marker="s", label="score")
    score_ax.set(ylabel="Calinski-Harabasz score", ylim=(0, None))
    label = f"k = {result.suggested_k}, the highest score"
    ax.axvline(result.suggested_k, color="tab:red", linestyle="--", label=label)
    ax.set(xlabel="number of clusters k", ylabel="inertia", ylim=(0, None))
    ax.locator_params(axis="x", integer=True)
    lines = [*ax.lines, *score_ax.lines]
    ax.legend(handles=lines, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    return ax


def _sample_rows(X: Any) -> Any:
    if issparse(X):
        X = X.tocsr()
    elif not hasattr(X, "shape"):
        X = np.array(X)
    indices = np.sort(np.random.default_rng(0).permutation(X.shape[0])[:MAX_PLOTTED_ROWS])
    return X.iloc[indices] if hasattr(X, "iloc") else X[indices]


def _to_float_array(rows: Any) -> Any:
    return np.asarray(rows.toarray() if issparse(rows) else rows, dtype=float)


def _project_on_principal_components(rows: Any, centers: Any) -> tuple[Any, Any]:
    if issparse(rows):
        pca = PCA(2, random_state=0).fit(rows)
        return pca.transform(rows), pca.transform(centers)
    mean = rows.mean(axis=0)
    # A single row has only one component, which `resize` repeats.
    components = np.resize(np.linalg.svd(rows - mean, full_matrices=False).Vh[:2], (2, len(mean)))
    return (rows - mean) @ components.T, (centers - mean) @ components.T


def _get_or_create_axes(ax: Axes | None) -> Axes:
    require_extra("plot", "matplotlib")
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]
