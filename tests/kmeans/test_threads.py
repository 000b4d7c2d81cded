import multiprocessing

import numpy as np
import pytest

from dyntunnel_kmeans.rows.threads import MAX_PENDING_PER_THREAD, map_in_threads

from .helpers import assert_matches_brute_force, fit_model, make_blobs


@pytest.mark.parametrize("thread_count", [1, 2, 5])
def test_nested_map_preserves_order_and_bounds_pending_items(thread_count):
    started = []

    def sum_up_to(limit):
        started.append(limit)
        return sum(map_in_threads(abs, range(limit + 1), thread_count))

    for limit, total in enumerate(map_in_threads(sum_up_to, range(60), thread_count)):
        assert total == limit * (limit + 1) // 2
        assert len(started) <= limit + MAX_PENDING_PER_THREAD * thread_count
    assert sorted(started) == list(range(60))


def test_map_raises_exception_of_first_failing_item():
    with pytest.raises(ValueError, match="'b'"):
        list(map_in_threads(int, "1b2c3d", 3))


@pytest.mark.parametrize(
    ("make_input", "k", "effort"),
    [
        (lambda: np.array(list(np.ndindex(40, 40))), 7, "normal"),
        (lambda: make_blobs(300_000, 3, 5), 9, "quick"),
        (lambda: make_blobs(9000, 64, 5).astype(np.float32), 9, "quick"),
        (lambda: make_blobs(3000, 200, 5).astype(np.float32), 400, "draft"),
    ],
    ids=["grid", "many rows", "wide", "many clusters"],
)
def test_result_is_bitwise_independent_of_thread_count(make_input, k, effort):
    X = make_input()
    serial, threaded = (fit_model(X, k, n_jobs=n_jobs, effort=effort) for n_jobs in (1, 4))
    assert serial.cluster_centers_.tobytes() == threaded.cluster_centers_.tobytes()
    assert serial.inertia_ == threaded.inertia_
    assert_matches_brute_force(serial, X)


def compute_inertia_in_threads():
    return fit_model(make_blobs(70_000, 2, 3), 3, effort="quick", n_jobs=2).inertia_


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threaded_fit_works_in_forked_child():
    expected = compute_inertia_in_threads()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(compute_inertia_in_threads).get(60) == expected
