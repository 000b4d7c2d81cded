"""Run solvers on suites in worker processes, and store the peers' results for reuse."""

import json
import warnings
import zlib
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
from scipy.optimize import Bounds
from threadpoolctl import threadpool_limits

from .case import RunFinished, RunResult

PEER_RESULTS_DIRECTORY = Path(__file__).with_name("peer_results")


def run_dyntunnel(case, rng, **options):
    """Run dyntunnel with defaults, apart from `options` and the budget if the protocol has one."""
    import dyntunnel  # Deferred, so that compare.py can select the version first.

    options = {"max_evals": case.budget if case.stop_when_solved else None} | options
    x0 = None if case.is_bounded else case.draw_start(rng)
    if case.output_kind == "residuals" and hasattr(dyntunnel, "least_squares"):
        bounds = (case.lower, case.upper) if case.is_bounded else (-np.inf, np.inf)
        return dyntunnel.least_squares(
            case.evaluate_residuals, x0, None, bounds, rng=rng, **options
        )
    domain = {"bounds": case.bounds if case.is_bounded else None}
    if case.integrality is not None:
        domain = {"bounds": Bounds(case.lower, case.upper), "integrality": case.integrality}
    has_gradient = case.output_kind == "gradient"
    return dyntunnel.minimize(
        case.evaluate_with_gradient if has_gradient else case.evaluate,
        None if x0 is None else x0.reshape(case.shape),
        jac=has_gradient,
        constraints=case.build_constraints(),
        rng=rng,
        **domain | options,
    )


def run_dyntunnel_on_half_budget(case, rng):
    return run_dyntunnel(case, rng, max_evals=case.budget // 2)


@contextmanager
def benchmark_environment():
    """Suppress warnings and floating-point errors, and limit BLAS and OpenMP to one thread."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"), threadpool_limits(1):
        yield


def run_case(solver, suite, instance, is_peer=False):
    """Run `solver` on one (name, seed). If the suite has a budget, a peer restarts to use it."""
    name, seed = instance
    with benchmark_environment(), suppress(RunFinished):
        case, rng = suite.make_case(name, seed), np.random.default_rng(seed)
        case.stop_when_solved = suite.protocol.has_budget
        max_starts = case.budget if is_peer and suite.protocol.has_budget else 1
        for _ in range(max_starts):
            try:
                solver(case, rng)
            except Exception:
                # A peer may raise on NaN. An error before any evaluation is a configuration error.
                if not (is_peer and case.evaluation_count):
                    raise
            if case.is_finished:
                break
    return case.get_result()


def run_suite(solver, suite, jobs, is_peer=False):
    run_instance = partial(run_case, solver, suite, is_peer=is_peer)
    with ProcessPoolExecutor(jobs) as pool:
        return list(pool.map(run_instance, suite.list_instances()))


def compute_fingerprint(suite):
    """Return a checksum of the suite's instances, bounds, budgets, targets and function values."""
    contents = [suite.list_instances()]
    with benchmark_environment():
        for name in suite.list_problems():
            case = suite.make_case(name, suite.seeds[-1])
            x = case.draw_start(np.random.default_rng(0))
            numbers = *x, case.evaluate(x), case.target, case.budget
            contents.append([f"{number:.5g}" for number in numbers])
    return zlib.crc32(repr(contents).encode())


def load_or_run_peers(suite, jobs, rerun_peers=()):
    """Map each peer to its runs, reusing stored ones unless the suite or its keywords changed."""
    path = PEER_RESULTS_DIRECTORY / f"{suite.peer_results_key or suite.key}.json"
    stored = json.loads(path.read_text()) if path.exists() else {}
    fingerprint, results = compute_fingerprint(suite), {}
    for name, peer in suite.peers.items():
        signature = [fingerprint, repr(getattr(peer, "keywords", {}))]
        if name in rerun_peers or stored.get(name, {}).get("setup") != signature:
            runs = run_suite(peer, suite, jobs, is_peer=True)
            runs = [run._replace(best_value=float(f"{run.best_value:.8g}")) for run in runs]
            stored[name] = {"setup": signature, "runs": runs}
            write_peer_results(path, {key: stored[key] for key in suite.peers if key in stored})
        results[name] = [RunResult(*fields) for fields in stored[name]["runs"]]
    return results


def write_peer_results(path, entries):
    """Write JSON with one line per peer, so that a diff shows which peers changed."""
    lines = (
        f"{json.dumps(name)}:{json.dumps(entry, separators=',:')}"
        for name, entry in entries.items()
    )
    path.parent.mkdir(exist_ok=True)
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
