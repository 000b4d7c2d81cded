"""Filling the kernel cache ahead of the first fit."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from .estimator import TunnelingKMeans
from .kernels.jit import KERNELS

# Enough for duplicate screening, a coreset and a draft's warm-up.
_SAMPLE_SHAPE = 2000, 6


def compile_kernels() -> None:
    """Compile the kernels for every kind of data and fit, and store them in the on-disk cache.

    Call it while building a container image, so that no fit has to compile. The cache is still
    used if it is read-only later. It is specific to the processor model.

    Raises
    ------
    OSError
        If the cache cannot be written.
    """
    rows = np.random.default_rng(0).random(_SAMPLE_SHAPE)
    for X in (rows, rows.astype(np.float32), csr_array(rows)):
        for metric in ("euclidean", "cosine"):
            for effort in ("draft", "quick"):
                model = TunnelingKMeans(3, effort=effort, metric=metric, random_state=0)
                model.fit(X).transform(X)
        # The distant center must take rows from beyond the first horizons.
        constraints: dict[str, Any] = {"size_min": len(rows) // 4, "fixed_centers": 9 + rows[:1]}
        TunnelingKMeans(3, effort="draft", random_state=0, **constraints).fit(X)
    # Hartigan's method runs on all rows only if there are many clusters.
    for effort in ("draft", "quick"):
        TunnelingKMeans(200, effort=effort, random_state=0).fit(rows.astype(np.float32))
    TunnelingKMeans(3, random_state=0).fit(rows[:, :1])
    for kernel in KERNELS:
        kernel.save_specializations()
