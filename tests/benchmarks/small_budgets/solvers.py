"""Adapters for dyntunnel and its peers.

Each takes an `Objective`, a seed and a batch size. It returns the point that it reports as the
solution, or None for the best one observed. It may also end by exhausting the budget.
"""

from functools import partial
from math import isnan, log

import numpy as np
from scipy import optimize

import dyntunnel

from ..general.peers import draw_seed


def convert_variable(variable):
    if isinstance(variable, list):
        return dyntunnel.Choice(variable)
    variable_type = dyntunnel.Integer if variable.is_integer else dyntunnel.Real
    return variable_type(variable.lower, variable.upper, log=variable.log)


def run_search(objective, seed, batch_size, **options):
    task = objective.task
    bounds = {name: convert_variable(variable) for name, variable in task.variables.items()}
    options = {"max_evals": task.budget, "output_constraints": task.constraint_count} | options
    with dyntunnel.Search(bounds=bounds, rng=seed, **options) as search:
        while points := search.ask(min(batch_size, objective.remaining_budget)):
            for point in points:
                value, constraints = objective.evaluate(point)
                search.tell(point, (value, constraints) if task.constraint_count else value)
        return search.result().x if task.noise else None


def run_random_search(objective, seed, _batch_size):
    task = objective.task
    for unit_point in np.random.default_rng(seed).random((task.budget, len(task.variables))):
        objective.evaluate(task.decode(unit_point))


def suggest_value(trial, name, variable):
    if isinstance(variable, list):
        return trial.suggest_categorical(name, variable)
    suggest = trial.suggest_int if variable.is_integer else trial.suggest_float
    return suggest(name, variable.lower, variable.upper, log=variable.log)


def run_study(objective, sampler, batch_size, transform=float, penalize_failures=True):
    """Minimize `transform` of the value with an Optuna sampler, in synchronous batches."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    task, study = objective.task, optuna.create_study(sampler=sampler)
    while objective.remaining_budget:
        batch = []
        for _ in range(min(batch_size, objective.remaining_budget)):
            trial = study.ask()
            point = {name: suggest_value(trial, name, v) for name, v in task.variables.items()}
            batch.append((trial, point))
        for trial, point in batch:
            value, constraints = objective.evaluate(point)
            for index, constraint in enumerate(constraints):
                trial.set_constraint(str(index), constraint)
            if isnan(value) and penalize_failures:
                value = task.failure_penalty
            study.tell(trial, transform(value))


def run_tpe(objective, seed, batch_size):
    from optuna.samplers import TPESampler

    run_study(objective, TPESampler(seed=seed, multivariate=True, constant_liar=True), batch_size)


def run_gp(objective, seed, batch_size, transform=float):
    import torch
    from optuna.samplers import GPSampler

    torch.set_num_threads(1)
    run_study(objective, GPSampler(seed=seed), batch_size, transform)


def run_sampler(objective, seed, batch_size):
    from dyntunnel.integrations.optuna import TunnelingSampler

    run_study(objective, TunnelingSampler(seed), batch_size, penalize_failures=False)


def evaluate_unit_point(objective, unit_point):
    return objective.evaluate(objective.task.decode(np.ravel(unit_point)))[0]


def run_cobyqa(objective, seed, _batch_size):
    """Restart from random points of the unit box. A point's outputs cost one evaluation."""
    task, rng, outputs = objective.task, np.random.default_rng(seed), {}
    dimension = len(task.variables)

    def get_output(index, unit_point):
        key = unit_point.tobytes()
        if key not in outputs:
            outputs[key] = objective.evaluate(task.decode(unit_point))
        return outputs[key][index]

    constraint = optimize.NonlinearConstraint(partial(get_output, 1), -np.inf, 0)
    while objective.remaining_budget:
        optimize.minimize(
            partial(get_output, 0),
            rng.random(dimension),
            method="COBYQA",
            bounds=[(0, 1)] * dimension,
            constraints=[constraint] if task.constraint_count else [],
            # The default initial radius of 1 would put every first point on the box's boundary.
            options={"initial_tr_radius": 0.2, "final_tr_radius": 1e-5},
        )


def run_lq_cma(objective, seed, _batch_size):
    import cma

    rng = np.random.default_rng(seed)
    cma.fmin_lq_surr2(
        partial(evaluate_unit_point, objective),
        lambda: rng.uniform(0.1, 0.9, len(objective.task.variables)),
        0.2,
        {"bounds": [0, 1], "seed": draw_seed(rng), "verbose": -9},
        restarts=9,
    )


def run_pybads(objective, seed, _batch_size):
    """Restart from random points of the unit box."""
    from pybads import BADS

    rng, ones = np.random.default_rng(seed), np.ones(len(objective.task.variables))
    while objective.remaining_budget:
        options = {"display": "off", "uncertainty_handling": False, "random_seed": draw_seed(rng)}
        x0 = rng.uniform(0.1, 0.9, len(ones))
        bounds = 0 * ones, ones, 0.1 * ones, 0.9 * ones
        BADS(partial(evaluate_unit_point, objective), x0, *bounds, options=options).optimize()


#: In order of increasing cost. The keys are those of the files in peer_results/.
PEERS = {
    "random": run_random_search,
    "TPE": run_tpe,
    "COBYQA": run_cobyqa,
    "lq-CMA": run_lq_cma,
    "log GP": partial(run_gp, transform=log),
    "GP": run_gp,
    "PyBADS": run_pybads,
}
OWN_SOLVERS = {"search": run_search, "sampler": run_sampler}
