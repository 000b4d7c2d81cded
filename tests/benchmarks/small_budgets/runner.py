"""Run solvers, and store their runs."""

import json
import zlib
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from time import process_time
from typing import NamedTuple

import numpy as np
import sklearn

from ..general.case import RunFinished
from ..general.runner import benchmark_environment, write_peer_results
from .solvers import PEERS
from .suites import SUITES
from .task import Objective

PEER_RESULTS_DIRECTORY = Path(__file__).with_name("peer_results")
PEER_SEED_COUNT = 5
BATCH_SIZES = {"serial": 1, "batch": 8}


class Experiment(NamedTuple):
    suite: str
    problem: str
    mode: str

    @property
    def is_held_out(self):
        return self.problem in SUITES[self.suite].held_out_names

    def make_task(self, seed):
        return SUITES[self.suite].make_task(self.problem, seed)


class Run(NamedTuple):
    #: Lower is better; inf if the run found no feasible point with a finite value.
    score: float
    #: The solver's CPU time per evaluation, without the objective's.
    own_milliseconds: float


def run_task(solver, task, seed, batch_size=1):
    objective, reported_point = Objective(task, seed), None
    with benchmark_environment(), sklearn.config_context(skip_parameter_validation=True):
        start_time = process_time()
        with suppress(RunFinished):
            reported_point = solver(objective, seed, batch_size)
        own_time = process_time() - start_time - objective.cpu_time
        score = objective.compute_score(reported_point or objective.best_point)
    return Run(float(f"{score:.6g}"), round(1000 * own_time / objective.evaluation_count, 2))


def run_experiment(solver, experiment, seed, budget_fraction=1.0):
    task = experiment.make_task(seed)
    task = replace(task, budget=int(budget_fraction * task.budget))
    return run_task(solver, task, seed, BATCH_SIZES[experiment.mode])


def save_runs(path, runs):
    """Write {experiment: {seed: run}} as JSON."""
    write_peer_results(path, {"|".join(experiment): runs[experiment] for experiment in runs})


def load_runs(path):
    return {
        Experiment(*key.split("|")): {int(seed): Run(*run) for seed, run in runs.items()}
        for key, runs in json.loads(path.read_text()).items()
    }


@cache
def compute_fingerprint(suite, problem):
    """Return a checksum of a problem's description and of its scores at fixed points."""
    with benchmark_environment():
        task = SUITES[suite].make_task(problem, 0)
        unit_points = np.random.default_rng(0).random((3, len(task.variables))) ** 3
        points = [task.decode(unit_point) for unit_point in unit_points]
        scores = [Objective(task, 0).compute_score(point) for point in points]
    values = [value for point in points for value in point.values()]
    values += [*scores, task.budget, task.noise, task.failure_penalty]
    texts = [f"{value:.3g}" if isinstance(value, float) else str(value) for value in values]
    return zlib.crc32(repr(texts).encode())


def _locate_peer_entry(experiment, peer):
    """Return the file, its contents and the key of a peer's runs."""
    suffix = "-held-out" if experiment.is_held_out else ""
    path = PEER_RESULTS_DIRECTORY / f"{experiment.suite}{suffix}.json"
    mode = "serial" if peer == "random" else experiment.mode  # Batches do not affect it.
    entries = json.loads(path.read_text()) if path.exists() else {}
    return path, entries, f"{experiment.problem}|{mode}|{peer}"


def load_peer_runs(experiment, peer):
    """Return the stored runs in seed order; none if the problem has changed since."""
    _, entries, key = _locate_peer_entry(experiment, peer)
    fingerprint, *runs = entries.get(key, [None])
    is_current = fingerprint == compute_fingerprint(experiment.suite, experiment.problem)
    return [Run(*run) for run in runs] if is_current else []


def store_peer_runs(experiment, peer, runs):
    path, entries, key = _locate_peer_entry(experiment, peer)
    entries[key] = [compute_fingerprint(experiment.suite, experiment.problem), *runs]
    write_peer_results(path, dict(sorted(entries.items())))


def run_missing_peers(experiments, peers, seed_count=PEER_SEED_COUNT):
    """Run and store the missing runs, seed by seed, so that a partial cache is balanced."""
    for seed in range(seed_count):
        for peer in peers:
            for experiment in experiments:
                if peer not in SUITES[experiment.suite].peers:
                    continue
                runs = load_peer_runs(experiment, peer)
                if len(runs) == seed:
                    run = run_experiment(PEERS[peer], experiment, seed)
                    store_peer_runs(experiment, peer, [*runs, run])
            print(f"{peer}: seed {seed} is stored; {process_time():.0f} s of CPU time", flush=True)
