"""The compilation of kernels, and their on-disk cache."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest

from dyntunnel_kmeans.kernels import cache, compiler, jit, lowering

from ..fork_server import run_python

CALLER_SOURCE = """
from .callee import get_value
from .jit import jit_kernel

@jit_kernel
def call_helper():
    return get_value()
"""
CALLEE_TEMPLATE = """
from .jit import jit_helper

@jit_helper
def get_value():
    return {value}
"""
# The processes start to compile together, when their standard input is closed.
RUN_ON_TERMINAL_SCRIPT = """
import sys
sys.stderr.isatty = lambda: True
from kernels.caller import call_helper
print("ready", flush=True)
sys.stdin.read()
print(call_helper())
"""
PRECOMPILED_SCRIPT = """
import numpy as np
from scipy.sparse import csr_array
from dyntunnel_kmeans import TunnelingKMeans, compile_kernels, sweep
from dyntunnel_kmeans.kernels.jit import KERNELS

def list_specializations():
    return {(kernel.__name__, str(each)) for kernel in KERNELS for each in kernel.signatures}

TunnelingKMeans(3).fit(np.random.default_rng(0).random((100, 2))).predict([[0, 0]])
used_modules = {kernel.__module__.rpartition(".")[2] for kernel in KERNELS if kernel.signatures}
assert not used_modules & {"horizons", "priced_assignment", "priced_descent", "transportation"}

compile_kernels()
precompiled = list_specializations()
rows = np.random.default_rng(1).random((1200, 70))
for X in (rows[:, :1], rows[:, :2], rows.astype("f4"), (rows * 9).astype(int), csr_array(rows)):
    for metric in ("euclidean", "cosine")[: X.shape[1]]:
        for n_clusters, effort in ((4, "quick"), (80, "draft")):
            model = TunnelingKMeans(n_clusters, effort=effort, metric=metric, random_state=0)
            model.fit(X, sample_weight=rows[:, 0]).transform(X)
        TunnelingKMeans(2, metric=metric).partial_fit(X[:100]).partial_fit(X[100:200]).score(X)
    bounds = {"size_max": 25, "outlier_fraction": 0.1, "fixed_centers": X[:1]}
    TunnelingKMeans(3, effort="quick", **bounds).fit(X[:100], None, rows[:100, 0]).predict(X)
    sweep(X[:100], [2, 3], effort="quick")
unused = [kernel.__name__ for kernel in KERNELS if not kernel.signatures]
print(list_specializations() - precompiled, unused)
"""


def double(value):
    return 2 * value


def count_compilations(kernel):
    return sum(kernel.stats.cache_misses.values())


@pytest.fixture
def directories(tmp_path, monkeypatch):
    directories = [tmp_path / "preferred", tmp_path / "fallback"]
    monkeypatch.setattr(cache, "list_cache_directories", lambda: directories)
    return directories


def test_concurrent_processes_compile_once_and_again_when_callee_file_changes(tmp_path):
    (package := tmp_path / "kernels").mkdir()
    for module in (jit, cache, compiler, lowering):
        shutil.copy(module.__file__, package)
    (package / "caller.py").write_text(CALLER_SOURCE)
    command = [sys.executable, "-B", "-c", RUN_ON_TERMINAL_SCRIPT]
    options = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    options["env"] = os.environ | {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": str(tmp_path)}
    for value, process_count in (("1", 2 if hasattr(os, "lockf") else 1), ("2", 1)):
        (package / "callee.py").write_text(CALLEE_TEMPLATE.format(value=value))
        processes = [subprocess.Popen(command, text=True, **options) for _ in range(process_count)]
        assert all(process.stdout.readline() == "ready\n" for process in processes)
        for process in processes:
            process.stdin.close()
            process.stdin = None
        outputs, errors = zip(*(process.communicate() for process in processes), strict=True)
        assert set(outputs) == {f"{value}\n"}, errors
        assert "".join(errors).count("compiling the K-means kernels") == 1


def test_specializations_from_separate_dispatchers_are_all_cached(directories):
    assert (jit.Kernel(double)(2), jit.Kernel(double)(0.25)) == (4, 0.5)
    kernel = jit.Kernel(double)
    assert (kernel(3), kernel(0.75), count_compilations(kernel)) == (6, 1.5, 0)


def test_kernels_run_without_writable_cache_directory(directories):
    for directory in directories:
        directory.touch()
    kernel = jit.Kernel(double)
    assert kernel(2) == 4
    with pytest.raises(
        OSError, match=r"cannot write the kernel cache .*preferred.*NUMBA_CACHE_DIR"
    ):
        kernel.save_specializations()


def test_write_to_full_disk_is_ignored_and_leaves_no_partial_file(directories, monkeypatch):
    def write_partially(path, content):
        path.write_text("partial")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_partially)
    assert jit.Kernel(double)(2) == 4
    assert {path.suffix for each in directories for path in each.iterdir()} == {".lock"}


def test_fallback_directory_is_used_if_preferred_one_is_unwritable(directories):
    directories[0].touch()
    jit.Kernel(double)(2)
    kernel = jit.Kernel(double)
    assert (kernel(3), count_compilations(kernel)) == (6, 0)


def test_read_only_cache_is_used(directories, monkeypatch):
    def refuse(*arguments, **keywords):
        raise PermissionError(errno.EROFS, "Read-only file system")

    jit.Kernel(double)(2)
    monkeypatch.setattr(Path, "mkdir", refuse)
    kernel = jit.Kernel(double)
    assert (kernel(3), count_compilations(kernel)) == (6, 0)
    kernel.save_specializations()


@pytest.mark.parametrize("kept_bytes", [0, 1000])
def test_truncated_entry_is_replaced(directories, kept_bytes):
    jit.Kernel(double)(2)
    (entry,) = directories[0].glob("*.nbc")
    entry.write_bytes(entry.read_bytes()[:kept_bytes])
    for expected_count in (1, 0):
        kernel = jit.Kernel(double)
        assert (kernel(3), count_compilations(kernel)) == (6, expected_count)


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.EAGAIN])
def test_kernel_compiles_if_lock_is_unsupported_or_never_released(directories, monkeypatch, code):
    def fail_to_lock(*arguments):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "lockf", fail_to_lock, raising=False)
    monkeypatch.setattr(cache, "MAX_LOCK_SECONDS", 0.05)
    assert jit.Kernel(double)(2) == 4


def test_unverified_numba_release_gets_default_pipeline(directories, monkeypatch):
    monkeypatch.setattr(compiler, "VERIFIED_NUMBA_RELEASES", set())
    kernel = jit.Kernel(double)
    assert kernel(2) == 4
    assert type(kernel.overloads[numba.int64,].library) is compiler.JITCodeLibrary


def test_no_fit_compiles_after_compile_kernels(tmp_path):
    process = run_python(["-c", PRECOMPILED_SCRIPT], tmp_path)
    assert process.stdout == "set() []\n", process.stderr
