"""Time one k-means-constrained fit, in an interpreter that it supports: ``DIRECTORY K SEED``.

The script reads DIRECTORY/rows.npy, writes DIRECTORY/labels.npy, and prints the CPU seconds.
"""

import sys
from pathlib import Path
from time import process_time

import numpy as np
from k_means_constrained import KMeansConstrained

if __name__ == "__main__":
    directory, (k, seed) = Path(sys.argv[1]), map(int, sys.argv[2:])
    X = np.load(directory / "rows.npy")
    model = KMeansConstrained(k, size_min=len(X) // k, size_max=-(-len(X) // k), random_state=seed)
    start_time = process_time()
    labels = model.fit(X).labels_
    print(process_time() - start_time)
    np.save(directory / "labels.npy", labels)
