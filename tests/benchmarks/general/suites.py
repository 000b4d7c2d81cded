"""The definition of each suite: its problems, seeds, scoring protocol and peers."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from . import peers
from .problems import black_boxes, fits, gradients, integers, known_minima, nist, sum_penalties
from .problems.classics import load_classics
from .protocols import DEFAULT_STOPPING, FIXED_BUDGET, FIXED_TARGET, Protocol


@dataclass(frozen=True)
class Suite:
    key: str
    title: str
    #: Returns the problems' names. It is lazy, because some need an optional package.
    list_problems: Callable
    #: Maps a problem's name and a seed to a `Case`.
    make_case: Callable
    protocol: Protocol
    peers: dict[str, Callable]
    seeds: range
    #: The default number of seeds per problem in compare.py.
    comparison_seed_count: int
    #: The key of a suite that is identical for the peers, whose stored results this one shares.
    peer_results_key: str | None = None

    def list_instances(self):
        return [(name, seed) for name in self.list_problems() for seed in self.seeds]

    def group_by_problem(self, runs):
        seed_count = len(self.seeds)
        return [runs[start : start + seed_count] for start in range(0, len(runs), seed_count)]


def make_minion_peers(*algorithms, **options):
    return {name: partial(peers.run_minion, algorithm=name, **options) for name in algorithms}


# The keys of these dictionaries are the keys of the files in peer_results/.
BOUND_CONSTRAINED_PEERS = {
    "multistart SLSQP": partial(peers.run_multistart, method="SLSQP"),
    "multistart L-BFGS-B": partial(peers.run_multistart, method="L-BFGS-B"),
    "basinhopping": partial(peers.run_basinhopping, method="SLSQP"),
    "dual_annealing": peers.run_dual_annealing,
    "differential_evolution": peers.run_differential_evolution,
    "BIPOP-CMA": peers.run_bipop_cma_es,
    "MLSL": peers.run_mlsl,
    "AMPGO": peers.run_ampgo,
    "BiteOpt": peers.run_biteopt,
    **make_minion_peers("ARRDE"),
}
CONSTRAINED_PEERS = {
    "multistart SLSQP": partial(peers.run_multistart, method="SLSQP"),
    "basinhopping": partial(peers.run_basinhopping, method="SLSQP", step_share=0.5),
    "differential_evolution": peers.run_differential_evolution,
}
FIXED_BUDGET_PEERS = {
    **make_minion_peers("ARRDE", "LSRTDE", "jSO", "RCMAES"),
    "BiteOpt": peers.run_biteopt,
    "dual_annealing": peers.run_dual_annealing,
}
# The default population sizes grow with the dimension, and are too large for this budget.
REAL_WORLD_PEERS = FIXED_BUDGET_PEERS | make_minion_peers("LSRTDE", "jSO", population_size=150)
GRADIENT_PEERS = {
    "basinhopping": partial(peers.run_basinhopping, method="L-BFGS-B", niter=10**6),
    "multistart L-BFGS-B": partial(peers.run_multistart, method="L-BFGS-B"),
    "dual_annealing": peers.run_dual_annealing,
}
FIT_PEERS = {
    "multistart least_squares": partial(peers.run_least_squares, method="dogbox"),
    "the same, by magnitude": partial(
        peers.run_least_squares_from_log_uniform_start, diff_step=1e-8
    ),
    "BiteOpt": peers.run_biteopt,
    "dual_annealing": peers.run_dual_annealing,
}
# Relative finite-difference steps keep the Jacobian accurate for very small parameters.
SCALED = {"diff_step": 1e-8, "x_scale": "jac"}
NIST_PEERS = {
    "least_squares": peers.run_least_squares,
    "least_squares, with care": partial(peers.run_least_squares, max_nfev=10_000, **SCALED),
    "the same from 30 starts": partial(peers.run_least_squares_from_30_starts, **SCALED),
}
MIXED_INTEGER_PEERS = {
    "differential_evolution": peers.run_differential_evolution,
    "BiteOpt": peers.run_biteopt,
    "CMAwM": peers.run_cma_es_with_margin,
    **make_minion_peers("ARRDE"),
}
DESIGN_PEERS = {
    "differential_evolution": peers.run_differential_evolution,
    "with tol=1e-6": partial(peers.run_differential_evolution, tol=1e-6),
    "and rand1bin": partial(peers.run_differential_evolution, tol=1e-6, strategy="rand1bin"),
}
#: The printed label of each peer whose key is not self-explanatory.
PEER_LABELS = {
    "the same, by magnitude": "multistart least_squares, log-uniform starts",
    "least_squares, with care": "least_squares, scaled",
    "the same from 30 starts": "least_squares, scaled, 30 starts",
    "with tol=1e-6": "differential_evolution, tol=1e-6",
    "and rand1bin": "differential_evolution, tol=1e-6, rand1bin",
}


def _generate_known_minimum_suites():
    scoring = FIXED_TARGET, BOUND_CONSTRAINED_PEERS
    for *names, dimension in ("classics", "Classics", None), ("classics10", "Classics 10-D", 10):
        make_case = partial(known_minima.make_classic_case, dimension)
        yield Suite(*names, partial(load_classics, dimension), make_case, *scoring, range(5), 3)
    for dimension in 5, 10:
        problems = known_minima.BBOB_NAMES.copy, partial(known_minima.make_bbob_case, dimension)
        yield Suite(f"bbob{dimension}", f"BBOB {dimension}-D", *problems, *scoring, range(15), 8)
    problems = known_minima.CEC_2006_NAMES.copy, known_minima.make_cec_2006_case
    yield Suite("cec2006", "CEC 2006", *problems, FIXED_TARGET, CONSTRAINED_PEERS, range(10), 4)


def _generate_black_box_suites():
    problems = black_boxes.REAL_WORLD_NAMES.copy, black_boxes.make_real_world_case
    yield Suite("real", "Real-world", *problems, FIXED_BUDGET, REAL_WORLD_PEERS, range(9), 4)
    problems = sum_penalties.NAMES.copy, sum_penalties.make_case
    yield Suite("totals", "Sum penalties", *problems, FIXED_BUDGET, {}, range(9), 9)
    scoring = FIXED_BUDGET, FIXED_BUDGET_PEERS
    for dimension, comparison_seed_count in (10, 2), (30, 1):
        names = f"cec2017-{dimension}", f"CEC 2017 {dimension}-D"
        make_case = partial(black_boxes.make_cec_2017_case, dimension)
        problems = black_boxes.CEC_2017_NAMES.copy, make_case
        yield Suite(*names, *problems, *scoring, range(5), comparison_seed_count)


def _generate_gradient_and_fit_suites():
    for *names, shape in ("clusters", "Clusters", (-1, 3)), ("flat", "Clusters, flat x", (-1,)):
        problems = gradients.CLUSTER_NAMES.copy, partial(gradients.make_cluster_case, shape)
        yield Suite(*names, *problems, FIXED_TARGET, GRADIENT_PEERS, range(20), 4, "clusters")
    problems = gradients.FIXED_BUDGET_NAMES.copy, gradients.make_fixed_budget_case
    yield Suite("gradients", "Gradients", *problems, FIXED_BUDGET, GRADIENT_PEERS, range(9), 3)
    problems = partial(list, fits.MODEL_FACTORIES), fits.make_case
    yield Suite("fits", "Bounded fits", *problems, FIXED_TARGET, FIT_PEERS, range(20), 10)


def _generate_integer_suites():
    for dimension in 5, 10:
        names = f"mixed{dimension}", f"Mixed BBOB {dimension}-D"
        problems = known_minima.BBOB_NAMES.copy, partial(integers.make_mixed_bbob_case, dimension)
        yield Suite(*names, *problems, FIXED_TARGET, MIXED_INTEGER_PEERS, range(10), 4)
    problems = partial(list, integers.DESIGNS), integers.make_design_case
    yield Suite("designs", "Designs", *problems, DEFAULT_STOPPING, DESIGN_PEERS, range(10), 10)
    problems = partial(list, integers.KNAPSACKS), integers.make_knapsack_case
    yield Suite("knapsacks", "Knapsacks", *problems, DEFAULT_STOPPING, {}, range(5), 5)


def generate_nist_suites(directory):
    list_problems, scoring = (
        partial(nist.list_regressions, directory),
        (DEFAULT_STOPPING, NIST_PEERS),
    )
    make_case = partial(nist.make_published_start_case, directory)
    yield Suite("nist", "NIST, published starts", list_problems, make_case, *scoring, range(2), 4)
    make_case = partial(nist.make_poor_start_case, directory)
    yield Suite("nist-poor", "NIST, poor starts", list_problems, make_case, *scoring, range(9), 6)


SUITES = {
    suite.key: suite
    for suite in (
        *_generate_known_minimum_suites(),
        *_generate_black_box_suites(),
        *_generate_gradient_and_fit_suites(),
        *_generate_integer_suites(),
    )
}


def add_suite_arguments(parser):
    keys = [*SUITES, *(suite.key for suite in generate_nist_suites(None))]
    parser.add_argument("--suites", nargs="+", choices=keys, help="default: all")
    parser.add_argument("--nist", type=Path, metavar="DIRECTORY", help="NIST's .dat files")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="worker processes")


def select_suites(parser, options):
    suites = dict(SUITES)
    if options.nist:
        if not nist.list_regressions(options.nist):
            parser.error(f"--nist: {options.nist} contains no .dat files")
        suites |= {suite.key: suite for suite in generate_nist_suites(options.nist)}
    if unavailable := [key for key in options.suites or () if key not in suites]:
        parser.error(f"--suites {' '.join(unavailable)} requires --nist DIRECTORY")
    return [suites[key] for key in options.suites or suites]
