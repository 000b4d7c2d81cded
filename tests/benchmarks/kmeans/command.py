"""CPU time and peak memory of the command, beside pandas and one scikit-learn KMeans."""

import subprocess
import sys
from compileall import compile_dir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from ..tables import ROOT, print_table
from .datasets import make_mixture

REPEAT_COUNT = 3
PEER = """
import sys
import pandas as pd
from sklearn.cluster import KMeans
KMeans(10, random_state=0).fit(pd.read_{format}(sys.argv[1], **{options}).select_dtypes("number"))
"""
# A child's peak memory starts at its parent's, so a small intermediate process starts it.
LAUNCHER = """
import resource, subprocess, sys
subprocess.run([sys.executable, *sys.argv[1:]], check=True, capture_output=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
"""
SUFFIXES = {"csv": ".csv", "excel": ".xlsx", "parquet": ".parquet"}


def make_frame(row_count, column_count):
    return pd.DataFrame(make_mixture(row_count, column_count, 10, 3.0).round(5)).add_prefix("x")


def generate_cases():
    """Yield a title, a frame, a pandas format, and pandas' options for writing and reading it."""
    frame = make_frame(10**6, 8)
    yield "1,000,000 x 8", frame, "csv", {}
    names = np.char.add("Lee, ", np.arange(len(frame)).astype(str))
    yield "the same, with quoted names", frame.assign(name=names), "csv", {}
    yield "the same, with decimal commas", frame, "csv", {"sep": ";", "decimal": ","}
    yield "the same, as Parquet", frame, "parquet", {}
    yield "100,000 x 8, as .xlsx", frame[:100_000], "excel", {}
    yield "150 x 4", make_frame(150, 4), "csv", {}
    for column_count in (5000, 20_000):
        yield f"30 x {column_count:,}", make_frame(30, column_count), "csv", {}


def measure_process(arguments):
    """Return the CPU seconds and the peak resident MiB of a Python process, on Linux."""
    output = subprocess.check_output([sys.executable, "-c", LAUNCHER, *arguments])
    return [*map(float, output.split())]


def measure_case(title, frame, file_format, options):
    with TemporaryDirectory() as directory:
        path = Path(directory, "table").with_suffix(SUFFIXES[file_format])
        getattr(frame, f"to_{file_format}")(path, index=False, **options)
        command = ["-m", "dyntunnel", "kmeans", path, "-k", "10", "--effort", "quick"]
        processes = [
            ["-c", PEER.format(format=file_format, options=options), path],
            command,
            [*command, "-o", path.with_stem("output")],
        ]
        runs = [[*map(measure_process, processes)] for _ in range(REPEAT_COUNT)]
    return [title, *(f"{seconds:.1f} s, {mib:.0f} MiB" for seconds, mib in np.median(runs, axis=0))]


def print_report(_options):
    # An installed package has bytecode, as the peer's does, but a source tree may have none.
    for package in "dyntunnel", "plugins":
        compile_dir(ROOT / package, quiet=1)
    header = ["Table", "pandas and `KMeans`", "The command", "With `--output`"]
    print_table(header, (measure_case(*case) for case in generate_cases()))
