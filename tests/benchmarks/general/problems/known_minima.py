"""Test functions with known global minima: the classics, BBOB and CEC 2006."""

import zlib

import numpy as np

from ..case import EVALUATIONS_PER_VARIABLE, Case
from .classics import compute_minimum, load_classics

BBOB_NAMES = [f"f{number}" for number in range(1, 25)]
CEC_2006_NAMES = [f"g{number}" for number in range(1, 25) if number not in (12, 20)]


def make_classic_case(dimension, name, seed):
    """Trim each bound by up to 30% of the range, keeping the minimizer inside, then translate."""
    function, lower, upper, minimizer = load_classics(dimension)[name]
    rng = np.random.default_rng([zlib.crc32(name.encode()), seed])
    width = upper - lower
    lower_trim, upper_trim, shift = rng.uniform(0, 1, (3, len(minimizer))) * width
    trimmed_lower = lower + np.minimum(0.3 * lower_trim, 0.9 * (minimizer - lower))
    trimmed_upper = upper - np.minimum(0.3 * upper_trim, 0.9 * (upper - minimizer))
    shift -= width / 2
    minimum = compute_minimum(name, dimension)

    def evaluate_shifted(x):
        return float(function(np.minimum(np.maximum(x - shift, trimmed_lower), trimmed_upper)))

    budget, target = (
        EVALUATIONS_PER_VARIABLE * len(minimizer),
        minimum + 1e-5 * max(1, abs(minimum)),
    )
    return Case(evaluate_shifted, trimmed_lower + shift, trimmed_upper + shift, budget, target)


def make_bbob_case(dimension, name, seed):
    import ioh

    function = ioh.get_problem(int(name[1:]), seed + 1, dimension)
    upper, budget = np.full(dimension, 5.0), EVALUATIONS_PER_VARIABLE * dimension
    return Case(function, -upper, upper, budget, function.optimum.y + 1e-5)


def make_cec_2006_case(name, _seed):
    from pymoo.problems import get_problem

    problem = get_problem(name)
    minimum = float(np.ravel(problem.pareto_front())[0])

    def evaluate(x):
        outputs = {}
        problem._evaluate(x[None], outputs)
        f, g, h = (np.ravel(outputs.get(key, [])).astype(float) for key in "FGH")
        return float(f[0]), g, h

    lower, upper = problem.xl.astype(float), problem.xu.astype(float)
    budget, target = EVALUATIONS_PER_VARIABLE * len(lower), minimum + 5e-4 * max(1, abs(minimum))
    return Case(evaluate, lower, upper, budget, target, "constraints")
