"""Trace cases for `minimize`, `find_minima`, `Search` and `scipy_method`."""

from functools import partial

import numpy as np
import scipy.optimize
from autograd.tracer import getval
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint

import dyntunnel
from dyntunnel import Choice, Integer

from . import objectives
from .objectives import camel, rastrigin, rastrigin_gradient, rosenbrock, sphere
from .recorder import make_case, make_resumed_case

ESCAPE_NAMES = (
    *("yao", "hop", "gaps", "repeller", "rays", "trades", "chords", "funnel", "smoothed"),
    *("nearby", "valley", "jump", "fresh", "survey"),
)
SCIPY_METHODS = ("Nelder-Mead", "Powell", "CG", "BFGS", "L-BFGS-B", "TNC", "SLSQP")
CONSTRAINED_SCIPY_METHODS = ("COBYLA", "COBYQA", "trust-constr")
RING = NonlinearConstraint(lambda x: x @ x, 1, 4)
STRICT_RING = NonlinearConstraint(lambda x: x @ x, 1, 4, keep_feasible=True)
HALF_SPACE = {"type": "ineq", "fun": lambda x: 1.5 - np.sum(x, axis=0)}
HALF_SPACE_WITH_JAC = HALF_SPACE | {"jac": lambda x: -np.ones(len(x))}
CIRCLE = {"type": "eq", "fun": lambda x: x @ x - 3}
BEAM_BOUNDS = {
    "width": (1, 5),
    "bolts": Integer(2, 30),
    "gauge": Choice([1.62, 1.8, 2.38]),
    "material": Choice(["steel", "oak", "pine"]),
}
BEAM_CONSTRAINT = {"type": "ineq", "fun": objectives.compute_beam_margin}
MIXED_BOUNDS = [Integer(-4, 5), (-4, 5), Integer(-9, 9), (-4, 5)]


def make_box(size):
    return [(-4, 5)] * size


def make_minimize_case(function, bounds=None, max_evals=None, entry=dyntunnel.minimize, **options):
    """`bounds` may be a variable count. Without `max_evals`, the run ends by `effort`."""
    bounds = make_box(bounds) if isinstance(bounds, int) else bounds
    limit = {"max_evals": max_evals} if max_evals else {"effort": "quick"}
    return make_case(entry, function, bounds=bounds, **{"surrogate": False} | limit | options)


def run_search(function, batch_size=1, reverse=False, unasked=(), batch_count=10**6, **options):
    """Drive a `Search`. After `batch_count` batches, close it with one batch pending."""
    with dyntunnel.Search(**options) as search:
        for x in [*np.array(unasked, dtype=float), *search.pending]:
            search.tell(x, function(x))
        for _ in range(batch_count):
            if search.done:
                return search.result()
            batch = [search.ask()] if batch_size == 1 else list(search.ask(batch_size))
            for x in reversed(batch) if reverse else batch:
                search.tell(x, function(x))
        search.ask(batch_size)
        return search.result()


def run_scipy_method(function, x0, bounds, jac=None, constraints=(), **options):
    keywords = {"bounds": bounds, "jac": jac, "constraints": constraints, "options": options}
    return scipy.optimize.minimize(function, x0, method=dyntunnel.scipy_method, **keywords)


def run_objective(function, objective_class, **options):
    return dyntunnel.minimize(objective_class(function), **options)


case = make_minimize_case
minima_case = partial(case, entry=dyntunnel.find_minima)
search_case = partial(case, entry=run_search)

SPACE_CASES = {
    **{f"{size} variables": case(rastrigin, size, 1500) for size in (1, 2, 4, 5, 10, 13, 21, 33)},
    "210 variables": case(sphere, 210, 2500),
    "210 variables, effort": case(sphere, 210, escape=objectives.reflect_coordinate),
    "310 variables": case(rastrigin, 310, 2000),
    "unbounded": case(rastrigin, x0=[3.0, -2.0]),
    "unbounded, distant minimum": case(lambda x: sphere(x / 1e5), x0=[1.0, 0.0]),
    "half bounded": case(rastrigin, [(0, None), (None, 3), (-1e20, 1e20)], x0=[2, 2, 2]),
    "tiny start": case(rosenbrock, x0=[1e-9, 1e-12]),
    "huge start": case(sphere, x0=[1e9, -1e7]),
    "logarithmic bounds": case(lambda x: rastrigin(np.log10(x) + 4), [(1e-8, 1e2)] * 2),
    "zero lower bound": case(lambda x: rastrigin(np.log10(x + 1e-9)), [(0, 1e4)] * 2),
    "wide bounds": case(rosenbrock, [(-1e6, 1e6)] * 2),
    "minimum on a bound": case(sphere, Bounds([1, -3, -2], [2, 0, 2])),
    "fixed variable": case(rastrigin, [(-4, 5), (2, 2), (-4, 5)]),
    "all variables fixed": case(rastrigin, [(1, 1), (2, 2)]),
    "scalar x0": case(lambda x: np.sin(3 * x) + 0.1 * x**2, x0=2.0),
    "matrix x0": case(rastrigin, 1, 1000, x0=np.arange(6.0).reshape(3, 2) / 2),
    "args": case(lambda x, shift: rastrigin(x - shift), 2, 300, args=(0.5,)),
}
GRADIENT_CASES = {
    **{
        f"{size} variables": case(rastrigin, size, 700, jac=rastrigin_gradient)
        for size in (2, 10, 11, 40, 400)
    },
    "jac=True": case(objectives.rastrigin_with_gradient, 3, jac=True),
    "unbounded": case(rosenbrock, x0=np.zeros(14), jac=scipy.optimize.rosen_der),
    "autograd": case(objectives.rastrigin_autograd, 3, 200, jac="autograd"),
    "autograd, constrained": case(
        objectives.rastrigin_autograd, 2, 100, jac="autograd", constraints=HALF_SPACE
    ),
    "autograd, keep_feasible": case(
        objectives.rastrigin_autograd, 2, 100, jac="autograd", constraints=STRICT_RING
    ),
    "autograd, untraced term": case(lambda x: x[0] + sphere(getval(x)), 2, jac="autograd"),
    "keep_feasible": case(rastrigin, 2, 200, jac=rastrigin_gradient, constraints=STRICT_RING),
    "wrong sign": case(rosenbrock, 3, jac=lambda x: -scipy.optimize.rosen_der(x)),
    "inexact": case(rosenbrock, 2, jac=lambda x: scipy.optimize.rosen_der(x).round(2)),
}
LANDSCAPE_CASES = {
    "rosenbrock": case(rosenbrock, 6),
    "ill-conditioned": case(objectives.rotated_ellipsoid, 6),
    "ill-conditioned, 14 variables": case(objectives.rotated_ellipsoid, 14, 5000),
    "ill-conditioned, 14 variables, effort": case(objectives.rotated_ellipsoid, 14),
    "l1 norm": case(objectives.l1_norm, 3),
    "l1 norm, 8 variables": case(objectives.l1_norm, 8, 5000),
    "max norm": case(objectives.max_norm, 14, 6000),
    "penalized total": case(objectives.penalized_total, 5, 4000),
    "plateaus": case(lambda x: sphere(np.floor(x)), 3),
    "constant": case(lambda x: 1.0, 2),
    "rounded output": case(lambda x: round(rosenbrock(x), 3), 2),
    "single precision": case(lambda x: rosenbrock(x.astype(np.float32)), 3),
    "NaN region": case(lambda x: np.nan if x[0] + x[1] > 1 else rastrigin(x), 2, x0=[3, 3]),
    "NaN everywhere": case(lambda x: np.nan, 2),
    "unbounded below": case(lambda x: x[0] + x[1] ** 2, x0=[1.0, 1.0]),
    "logarithmic descent": case(lambda x: -np.log1p(x @ x), x0=[1.0, 1.0]),
    "asymptote": case(lambda x: 1 / x[0], [(1, None)], x0=[2.0]),
    "logistic loss": case(lambda x: np.logaddexp(0, -x[0]) + x[1] ** 2, x0=[0.0, 1.0]),
    "point set": case(objectives.lennard_jones, [(-2, 2)], 4000, x0=np.sin(np.arange(15) ** 2)),
    "point set, gradient": case(
        objectives.lennard_jones_with_gradient,
        [(-2, 2)],
        2000,
        x0=np.random.default_rng(0).uniform(-1.5, 1.5, (9, 3)),
        jac=True,
    ),
}
TERMINATION_CASES = {
    "target": case(rastrigin, 3, 3000, target=1e-3),
    "callback": case(rastrigin, 3, 3000, callback=lambda result: result.nit >= 3),
    "exception": case(objectives.raise_in_region, 2, x0=[0, 0]),
    **{f"effort={name}": case(camel, 2, effort=name) for name in ("normal", "thorough")},
    **{f"max_evals={count}": case(rastrigin, 2, count) for count in (1, 7, 40)},
}
CONSTRAINT_CASES = {
    "inequality": case(rastrigin, 3, constraints=HALF_SPACE),
    "equality": case(rastrigin, 3, constraints=CIRCLE),
    "nonlinear": case(camel, 2, constraints=RING),
    "linear": case(rastrigin, 3, constraints=LinearConstraint([[1, 1, 0], [0, 1, -1]], 0, [1, 0])),
    "dependent": case(rastrigin, 3, 400, constraints=[CIRCLE, CIRCLE, HALF_SPACE]),
    "unbounded": case(rosenbrock, x0=[3.0, 3.0], constraints=HALF_SPACE),
    "jacobians": case(rastrigin, 4, 300, jac=rastrigin_gradient, constraints=HALF_SPACE_WITH_JAC),
    "keep_feasible": case(camel, 2, constraints=STRICT_RING),
    "keep_feasible, equality": case(
        rastrigin, 3, 300, constraints=[STRICT_RING, LinearConstraint([1, 1, 1], 1, 1)]
    ),
    "infeasible": case(sphere, [(1, 2)] * 2, constraints=HALF_SPACE),
    "nonsmooth": case(objectives.l1_norm, 3, constraints=RING),
    "160 variables": case(
        rastrigin, 160, 800, jac=rastrigin_gradient, constraints=[HALF_SPACE_WITH_JAC]
    ),
    "160 variables, equality": case(sphere, 160, 2000, constraints=CIRCLE),
}
INTEGER_CASES = {
    "coupled": case(objectives.coupled_quadratic, [Integer(-50, 50)] * 5),
    "24 variables": case(objectives.coupled_quadratic, [Integer(-9, 9)] * 24, 1500),
    "unbounded": case(lambda x: sphere(x / 300), [Integer(None, None)] * 2, x0=[0, 5]),
    "mixed": case(rastrigin, MIXED_BOUNDS),
    "mixed, coupled": case(objectives.coupled_quadratic, MIXED_BOUNDS),
    "mixed, gradient": case(rastrigin, MIXED_BOUNDS, 400, jac=rastrigin_gradient),
    "mixed, constrained": case(rastrigin, MIXED_BOUNDS, 800, constraints=HALF_SPACE),
    "mixed, keep_feasible": case(sphere, MIXED_BOUNDS, 200, constraints=STRICT_RING),
    "integrality": case(rosenbrock, 3, integrality=[True, False, True]),
    "constrained": case(sphere, [Integer(-20, 20)] * 5, 600, constraints=HALF_SPACE),
    "equality": case(
        sphere, [Integer(0, 30)] * 4, 400, constraints=LinearConstraint([3, 5, 7, 2], 61, 61)
    ),
    "exhaustible": case(rastrigin, [Integer(-3, 3), Choice([0.5, 1.5, 4])]),
    "exhaustible, constrained": case(sphere, [Integer(-3, 3)] * 2, constraints=RING),
    "names": case(objectives.compute_beam_cost, BEAM_BOUNDS),
    "names, constrained": case(
        objectives.compute_beam_cost, BEAM_BOUNDS, constraints=BEAM_CONSTRAINT
    ),
    "names, gradient": case(
        lambda x: (x["a"] - 0.3 * x["n"]) ** 2 + np.cos(x["n"]),
        {"a": (-4, 5), "n": Integer(0, 20)},
        x0={"a": 1.0, "n": 7},
        jac=lambda x: {"a": 2 * (x["a"] - 0.3 * x["n"])},
    ),
    "object array": case(lambda x: len(x[0]) + sphere(x[1]), [Choice(["ab", "c"]), (-4, 5)]),
}
NOISE_CASES = {
    "sphere": case(sphere, 2, noise=0.1),
    "multimodal": case(camel, [(-2, 2)] * 2, 2500, noise=0.05),
    "8 variables": case(sphere, 8, 2000, noise=0.1),
    "unbounded": case(sphere, None, 600, x0=[3.0, 3.0], noise=1e-3),
    "target": case(sphere, 2, 1000, noise=0.1, target=0.2, x0=[4, -3]),
    "constrained": case(sphere, 3, 800, noise=0.05, constraints=HALF_SPACE),
    "gradient": case(sphere, 3, 500, noise=0.05, jac=lambda x: 2 * (x - 0.7)),
    "integers": case(sphere, [Integer(-5, 5)] * 3, 800, noise=0.5),
    "mixed": case(sphere, MIXED_BOUNDS, 1200, noise=0.1),
    "workers": case(sphere, 2, 500, noise=0.1, worker_count=3),
    "workers, multimodal": case(camel, [(-2, 2)] * 2, 2000, noise=0.3, worker_count=8),
    "workers, integers": case(sphere, [Integer(-5, 5)] * 3, 800, noise=2.0, worker_count=8),
}
COMPONENT_CASES = {
    **{f"escape={name}": case(rastrigin, 3, 600, escape=name) for name in ESCAPE_NAMES},
    **{f"local={name}": case(rastrigin, 2, 300, local=name) for name in SCIPY_METHODS},
    **{
        f"local={name}": case(camel, 2, 70, local=name, constraints=RING)
        for name in CONSTRAINED_SCIPY_METHODS
    },
    "configured": case(
        rastrigin,
        2,
        600,
        local=dyntunnel.ScipyLocal("L-BFGS-B", maxcor=20),
        escape=[dyntunnel.YaoFlow(lam=2), dyntunnel.Repeller(), "fresh"],
    ),
    "escape=yao, constrained": case(rastrigin, 2, 600, escape="yao", constraints=[RING]),
    "escape=yao, equality": case(rastrigin, 3, 600, escape="yao", constraints=CIRCLE),
    "configured penalties": case(
        rastrigin, 2, 400, escape=dyntunnel.YaoFlow(k_j=5.0), constraints=HALF_SPACE
    ),
    "user's constrained local": case(
        camel, 2, 300, local=objectives.descend_by_slsqp, constraints=[RING, CIRCLE]
    ),
    "user's local": case(rastrigin, 2, 500, local=objectives.descend_by_step_halving),
    "user's local, integers": case(
        rastrigin, MIXED_BOUNDS, 500, local=objectives.descend_by_step_halving
    ),
    "user's reporting local": case(
        rastrigin, 2, 300, local=objectives.descend_with_own_evaluations
    ),
    "user's escape": case(rastrigin, 2, escape=objectives.reflect_coordinate),
    **{
        objective_type.__name__: make_case(run_objective, rastrigin, objective_type, max_evals=600)
        for objective_type in (
            objectives.MinimalObjective,
            objectives.CompleteObjective,
            objectives.BlockObjective,
        )
    },
}
EXECUTION_CASES = {
    "vectorized": case(objectives.rastrigin_vectorized, 8, 1500, vectorized=True),
    "vectorized, constrained": case(
        objectives.rastrigin_vectorized, 3, 400, vectorized=True, constraints=HALF_SPACE
    ),
    "vectorized, jac=True": case(
        lambda x: (objectives.rastrigin_vectorized(x), rastrigin_gradient(x)),
        3,
        300,
        vectorized=True,
        jac=True,
    ),
    "vectorized, names": case(
        lambda x: (x["a"] - 0.3 * x["n"]) ** 2 + np.cos(x["n"]),
        {"a": (-4, 5), "n": Integer(0, 20)},
        vectorized=True,
    ),
    "workers": case(rastrigin, 3, 800, worker_count=4),
    "workers, effort": case(camel, 2, worker_count=3),
    "workers, gradient": case(rastrigin, 3, 300, jac=rastrigin_gradient, worker_count=2),
    "workers, constrained": case(camel, 2, 400, constraints=RING, worker_count=3),
    "workers, integers": case(rastrigin, MIXED_BOUNDS, 400, worker_count=3),
    "workers, exception": case(objectives.raise_in_region, 2, x0=[0, 0], worker_count=2),
}
FIND_MINIMA_CASES = {
    "reals": minima_case(camel, [(-3, 3), (-2, 2)]),
    "many minima": minima_case(rastrigin, 2, 2500),
    "gradient": minima_case(rastrigin, 1, jac=rastrigin_gradient),
    "unbounded": minima_case(camel, x0=[1.0, 1.0]),
    "constrained": minima_case(camel, 2, 1000, constraints=RING),
    "exhaustible": minima_case(lambda x: rastrigin(0.3 * x), [Integer(-5, 5)] * 2),
    "exhausted": minima_case(lambda x: rastrigin(0.3 * x), [Integer(-5, 5)] * 2, 500),
    "nonsmooth": minima_case(lambda x: objectives.max_norm(np.sin(x)), 3, 2500),
    "rounded output": minima_case(lambda x: round(camel(x), 4), 2, 1500),
    "quartic": minima_case(lambda x: np.sum((x**2 - 1) ** 4), 2, 1500),
    "integers": minima_case(lambda x: rastrigin(0.1 * x), [Integer(-30, 30)] * 3, 800),
    "mixed": minima_case(rastrigin, [Integer(-2, 2), (-2, 2)], 800),
    "ring of minima": minima_case(lambda x: (x @ x - 1) ** 2, 2, 1000),
    "flat region": minima_case(lambda x: max(sphere(x) - 2, 0), 2, 800),
    "workers": minima_case(camel, 2, 600, worker_count=3),
    "noise": minima_case(sphere, 2, noise=0.1),
}
SEARCH_CASES = {
    "single points": search_case(rastrigin, 3, 500),
    "effort": search_case(camel, 2),
    "batches": search_case(rastrigin, 3, 600, batch_size=8),
    "out of order": search_case(rastrigin, 3, 600, batch_size=5, reverse=True),
    "unasked points": search_case(rastrigin, 2, 300, unasked=[[0, 0], [1.2, 0.9], [3, 3]]),
    "constrained": search_case(camel, 2, 300, batch_size=3, constraints=RING),
    "gradient": search_case(rastrigin, 3, 200, batch_size=2, jac=rastrigin_gradient),
    "names": search_case(objectives.compute_beam_cost, BEAM_BOUNDS, 200, batch_size=4),
    "noise": search_case(sphere, 2, 400, batch_size=4, noise=0.1),
}
SCIPY_METHOD_CASES = {
    "bounded": case(rastrigin, 2, 400, entry=run_scipy_method, x0=[3, 3]),
    "constrained": case(
        rastrigin, 2, entry=run_scipy_method, x0=[3, 3], jac=rastrigin_gradient, constraints=RING
    ),
}
CHECKPOINT_STAGES = {
    "larger budget": [case(rastrigin, 3, 200), case(rastrigin, 3, 500)],
    "finished run": [case(camel, 2), case(camel, 2)],
    "other settings": [case(rastrigin, 3, 200), case(rastrigin, 3, 400, escape="hop", x0=[2] * 3)],
    "other objective": [case(rastrigin, 2, 50), case(camel, 2, 100)],
    "gradient": [case(rastrigin, 3, count, jac=rastrigin_gradient) for count in (60, 150)],
    "constrained": [case(camel, 2, count, constraints=RING) for count in (100, 250)],
    "names": [case(objectives.compute_beam_cost, BEAM_BOUNDS, count) for count in (60, 150)],
    "noise": [case(sphere, 2, count, noise=0.1) for count in (200, 400)],
    "reporting local": [
        case(rastrigin, 2, count, local=objectives.descend_with_own_evaluations)
        for count in (100, 200)
    ],
    "find_minima": [minima_case(camel, 2, count) for count in (200, 500)],
    "Search": [
        search_case(rastrigin, 2, 200, batch_size=4, batch_count=9, unasked=[[0, 0]]),
        search_case(rastrigin, 2, 200),
    ],
}
CHECKPOINT_CASES = {
    name: make_resumed_case(*stages) for name, stages in CHECKPOINT_STAGES.items()
} | {
    # Results that arrive together are written in an arbitrary order, so the file is not hashed.
    name: make_resumed_case(
        case(rastrigin, 3, 150, worker_count=3),
        case(rastrigin, 3, 300, worker_count=worker_count),
        hash_file=False,
    )
    for name, worker_count in {"workers": 2, "workers, then serial": 0}.items()
}

CASES = {
    f"{group}: {name}": run_case
    for group, cases in {
        "space": SPACE_CASES,
        "gradient": GRADIENT_CASES,
        "landscape": LANDSCAPE_CASES,
        "termination": TERMINATION_CASES,
        "constraints": CONSTRAINT_CASES,
        "integers": INTEGER_CASES,
        "noise": NOISE_CASES,
        "components": COMPONENT_CASES,
        "execution": EXECUTION_CASES,
        "find_minima": FIND_MINIMA_CASES,
        "Search": SEARCH_CASES,
        "scipy_method": SCIPY_METHOD_CASES,
        "checkpoint": CHECKPOINT_CASES,
    }.items()
    for name, run_case in cases.items()
}
