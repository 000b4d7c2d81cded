"""Importing or using the plugin changes no process-wide state."""

import os
import subprocess
import sys

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from dyntunnel_kmeans import TunnelingKMeans

ISOLATION_SCRIPT = """
import gc, logging, os, random, signal, sys, warnings

import numba, numpy as np, scipy.optimize, scipy.stats, sklearn.cluster, threadpoolctl
from numba.core import event
from numba.experimental import jitclass

def capture_state():
    return {
        "numba listeners": [listener for group in event._registered.values() for listener in group],
        "numba config": {name: repr(value) for name, value in vars(numba.config).items()},
        "environment": dict(os.environ),
        "warning filters": list(warnings.filters),
        "floating-point errors": np.geterr(),
        "print options": np.get_printoptions(),
        "global generators": (np.random.get_state()[1].tobytes(), random.getstate()),
        "scikit-learn config": sklearn.get_config(),
        "native thread pools": threadpoolctl.threadpool_info(),
        "signal handlers": [signal.getsignal(number) for number in signal.valid_signals()],
        "logging": (list(logging.root.handlers), logging.root.level),
        "interpreter": (sys.getrecursionlimit(), sys.getswitchinterval(), gc.isenabled()),
    }

numba.njit(lambda: 0)()  # numba initializes itself at its first compilation.
before = capture_state()

from dyntunnel_kmeans import TunnelingKMeans

X = np.random.default_rng(0).random((70_000, 2))
TunnelingKMeans(3, effort="quick", n_jobs=2, random_state=0).fit(X).transform(X)
changed = [name for name, value in capture_state().items() if value != before[name]]

@jitclass([("count", numba.int64)])
class Counter:
    def __init__(self):
        self.count = 7

print(changed, Counter().count)
"""


def test_import_and_fit_preserve_jitclass_and_global_state():
    command = [sys.executable, "-c", ISOLATION_SCRIPT]
    # With a single BLAS thread, a limit that was never restored would go unnoticed.
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (process.stdout, process.stderr) == ("[] 7\n", "")


def test_interrupted_stream_restores_blas_thread_count(monkeypatch):
    def interrupt_after_first_block(block_results, *_):
        next(block_results)
        raise KeyboardInterrupt

    monkeypatch.setattr("dyntunnel_kmeans.rows.dataset.merge_coresets", interrupt_after_first_block)
    X = np.zeros((2_200_000, 2), np.float32)
    with threadpool_limits(2, user_api="blas"):
        expected = threadpool_info()
        with pytest.raises(KeyboardInterrupt) as interruption:
            TunnelingKMeans(2).partial_fit(X)
        # An interactive session keeps the traceback, and every frame in it, in the same way.
        assert interruption.tb is not None
        assert threadpool_info() == expected
