"""Adapters for the peer solvers. Each call is one start; the runner restarts a peer that stops.

Every non-default setting outperformed the default on these suites. The keywords bound in suites.py
are part of the signature of the stored results, so renaming one invalidates those results.
"""

from contextlib import suppress
from functools import partial

import numpy as np
from scipy import optimize

from .case import EQUALITY_TOLERANCE

#: Without gradients, SciPy's default tolerances stop short of the suites' target accuracy.
TIGHT_TOLERANCES = {
    "L-BFGS-B": {"ftol": 1e-12, "gtol": 1e-7},
    "SLSQP": {"ftol": 1e-9, "maxiter": 500},
}


def draw_seed(rng):
    return int(rng.integers(1, 2**31))


def configure_local_solver(case, method):
    """Return the objective and the keyword arguments for `scipy.optimize.minimize`."""
    options = {
        "method": method,
        "bounds": case.bounds if case.is_bounded else None,
        "constraints": case.build_constraints(),
    }
    if case.output_kind == "gradient":
        return case.evaluate_with_gradient, {**options, "jac": True}
    return case.evaluate, {**options, "options": TIGHT_TOLERANCES[method]}


def run_multistart(case, rng, method):
    objective, options = configure_local_solver(case, method)
    optimize.minimize(objective, case.draw_start(rng), **options)


def run_basinhopping(case, rng, method, niter=100, step_share=0.1):
    """`step_share` is the step size as a fraction of the variables' mean range."""
    objective, options = configure_local_solver(case, method)
    default_settings = step_share * np.mean(case.upper - case.lower), 1
    step_size, temperature = case.basinhopping_settings or default_settings
    x0 = case.draw_start(rng)
    optimize.basinhopping(objective, x0, niter, temperature, step_size, options, rng=rng)


def run_dual_annealing(case, rng):
    local_options = None
    if case.output_kind == "gradient":  # A value and its gradient count as one evaluation.
        local_options = {"method": "L-BFGS-B", "jac": lambda x: case.function(x)[1]}
    optimize.dual_annealing(case.evaluate, case.bounds, minimizer_kwargs=local_options, rng=rng)


def run_differential_evolution(case, rng, **options):
    limits = {"ineq": (0, np.inf), "eq": (-EQUALITY_TOLERANCE, EQUALITY_TOLERANCE)}
    constraints = [
        optimize.NonlinearConstraint(constraint["fun"], *limits[constraint["type"]])
        for constraint in case.build_constraints()
    ]
    optimize.differential_evolution(
        case.evaluate,
        optimize.Bounds(case.lower, case.upper),
        constraints=constraints,
        integrality=case.integrality,
        polish=partial(optimize.minimize, method="SLSQP") if constraints else True,
        rng=rng,
        **options,
    )


def run_bipop_cma_es(case, rng):
    import cma

    width = case.upper - case.lower
    cma.fmin2(
        lambda unit_point: case.evaluate(case.lower + width * unit_point),
        lambda: rng.uniform(0.1, 0.9, len(width)),
        0.2,
        {"bounds": [0, 1], "seed": draw_seed(rng), "verbose": -9, "tolfun": 1e-8},
        restarts=9,
        bipop=True,
    )


def run_cma_es_with_margin(case, rng):
    """Each restart doubles the population. Initial steps are proportional to each range."""
    from cmaes import CMAwM

    width, bounds = np.ptp(case.bounds, axis=1), np.column_stack([case.lower, case.upper])
    population_size = None
    while True:
        solver = CMAwM(
            rng.uniform(case.lower, case.upper),
            0.2,
            bounds,
            case.integrality.astype(float),
            seed=draw_seed(rng),
            population_size=population_size,
            cov=np.diag(width**2),
        )
        while not solver.should_stop():
            samples = [solver.ask() for _ in range(solver.population_size)]
            solver.tell([(unrounded, case.evaluate(x)) for x, unrounded in samples])
        population_size = 2 * solver.population_size


def run_mlsl(case, rng):
    import nlopt

    nlopt.srand(draw_seed(rng))
    local_solver = nlopt.opt(nlopt.LN_BOBYQA, len(case.lower))
    local_solver.set_ftol_rel(1e-15)  # Both tolerances are MLSL's defaults for its local solver.
    local_solver.set_xtol_rel(1e-7)
    solver = nlopt.opt(nlopt.G_MLSL, len(case.lower))
    solver.set_local_optimizer(local_solver)
    solver.set_lower_bounds(case.lower)
    solver.set_upper_bounds(case.upper)
    solver.set_min_objective(lambda x, _gradient: case.evaluate(x))
    solver.optimize(case.draw_start(rng))


def run_ampgo(case, rng):
    from lmfit._ampgo import ampgo

    np.random.seed(draw_seed(rng))
    ampgo(case.evaluate, case.draw_start(rng), bounds=[tuple(pair) for pair in case.bounds])


def run_biteopt(case, rng):
    """`stall_criterion` makes BiteOpt return on stagnation, so that the runner restarts it."""
    from fcmaes import bitecpp

    bounds = optimize.Bounds(*case.bounds.T)
    bitecpp.minimize(case.evaluate, bounds, max_evaluations=case.budget, stall_criterion=1, rg=rng)


def run_minion(case, rng, algorithm, **options):
    """minionpy's algorithms schedule their population size from the remaining budget."""
    from minionpy import Minimizer

    def evaluate_batch(batch):
        return [np.inf if case.is_finished else case.evaluate(x) for x in batch]

    min_budget = 100 * len(case.lower)  # They crash on a very small budget.
    Minimizer(
        evaluate_batch,
        [*map(tuple, case.bounds)],
        algo=algorithm,
        maxevals=max(case.budget - case.evaluation_count, min_budget),
        seed=draw_seed(rng),
        options=options,
    ).optimize()


def run_least_squares(case, rng, x0=None, **options):
    bounds = (case.lower, case.upper) if case.is_bounded else (-np.inf, np.inf)
    x0 = case.draw_start(rng) if x0 is None else x0
    optimize.least_squares(case.evaluate_residuals, x0, bounds=bounds, **options)


def run_least_squares_from_30_starts(case, rng, **options):
    """Start from `case.x0`, and from 29 log-normal multiples of it."""
    for log_deviation in [0] + [1] * 29:
        with suppress(ValueError):  # The model may overflow at a random start.
            x0 = case.x0 * 10 ** rng.normal(0, log_deviation, len(case.x0))
            run_least_squares(case, rng, x0, **options)


def run_least_squares_from_log_uniform_start(case, rng, **options):
    """Draw log-uniformly each variable whose range is nonnegative and spans three decades."""
    is_log_scaled = (case.lower >= 0) & (case.upper >= 1000 * case.lower)
    positive_lower = np.maximum(case.lower, 1e-6 * case.upper)
    log_uniform = positive_lower * (case.upper / positive_lower) ** rng.random(len(is_log_scaled))
    x0 = np.where(is_log_scaled, log_uniform, case.draw_start(rng))
    run_least_squares(case, rng, x0, **options)
