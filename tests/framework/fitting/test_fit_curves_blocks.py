"""`fit_curves` works block by block, with the same result wherever the blocks run."""

import io
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache

import dask.array as da
import numpy as np
import pytest
import xarray
from distributed import Client, LocalCluster, get_worker

from dyntunnel import fit_curves

from .curve_data import P0, YDATA, X, assert_same_fits, fit_peaks, peak

IMAGE = YDATA[:60].reshape(6, 10, -1)
SIGMA = np.linspace(1, 2, 60).reshape(6, 10, 1)


def fit_image(ydata=IMAGE, sigma=SIGMA, model=peak, **options):
    """Return the result, and check that the progress bar has counted every curve."""
    output = io.StringIO()
    options |= {"block_size": 30, "progress": {"file": output}, "rng": 0}
    result = fit_curves(model, X, ydata, P0, sigma, **options)
    assert "60/60" in output.getvalue()
    return dict(result)


fit_serially = cache(fit_image)


def test_blocks_are_assembled_in_order():
    result = fit_serially()
    np.testing.assert_allclose(result["x"].reshape(60, 4), fit_peaks().x[:60], atol=1e-3)


def test_processes_take_a_closure_and_give_the_serial_result():
    result = fit_image(model=lambda x, *p: peak(x, *p), workers=2)
    np.testing.assert_equal(result, fit_serially())


@pytest.mark.parametrize("is_map", [False, True])
def test_executor_and_map_give_the_serial_result(is_map):
    with ThreadPoolExecutor(2) as executor:
        workers = (lambda f, jobs: executor.map(f, jobs)) if is_map else executor
        np.testing.assert_equal(fit_image(workers=workers), fit_serially())


def test_dask_array_gives_the_serial_result():
    ydata = xarray.DataArray(da.from_array(IMAGE, (4, 3, 20)))
    np.testing.assert_equal(fit_image(ydata, da.from_array(SIGMA, 5)), fit_serially())
    with pytest.raises(ValueError, match="workers must be 1 or the default Client"):
        fit_image(ydata, workers=2)


def fail_on_worker(x, *parameters):
    with suppress(ValueError):
        raise KeyError(f"on a worker: {get_worker()}")
    return peak(x, *parameters)


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")
def test_local_cluster_gives_the_serial_result():
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )
    with cluster, Client(cluster) as client:
        np.testing.assert_equal(fit_image(da.from_array(IMAGE, (4, 3, 20))), fit_serially())
        with pytest.raises(KeyError, match="on a worker"):
            fit_image(da.from_array(IMAGE), model=fail_on_worker)
        np.testing.assert_equal(fit_image(workers=client), fit_serially())


def test_sample_without_valid_curves_leaves_the_calibration_to_the_blocks():
    ydata = np.full((3000, len(X)), np.nan)
    ydata[[5, 2990]] = YDATA[:2]
    result, expected = fit_curves(peak, X, ydata, P0, block_size=1500, rng=0), fit_peaks()
    assert result.searched.nonzero()[0].tolist() == [5, 2990]
    assert_same_fits(result, expected.x[:2], expected.covariance[:2], [5, 2990])


@pytest.mark.parametrize("loss", ["linear", "huber"])
def test_blocks_of_one_curve(loss):
    result = fit_curves(peak, X, YDATA[:2], P0, loss=loss, block_size=1, rng=0)
    assert_same_fits(result, fit_peaks().x[:2], fit_peaks().covariance[:2])


def test_memory_is_bounded_by_the_block():
    x = np.linspace(0, 1, 2000)
    curve = (x + np.random.default_rng(0).normal(0, 0.1, len(x))).astype(np.float32)
    ydata = np.broadcast_to(curve, (40, 50, len(x)))
    tracemalloc.start()
    try:
        result = fit_curves(lambda x, a: a * x, x, ydata, block_size=100, rng=0)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_allclose(result.x, curve @ x / (x @ x))
    assert peak_bytes < ydata.size * 8 / 2
