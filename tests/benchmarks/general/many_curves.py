"""`fit_curves` beside a loop over SciPy's `curve_fit`: CPU time, and the fits that are right."""

from contextlib import suppress

import numpy as np
from scipy import optimize

import dyntunnel

from ..tables import print_table
from .fit_speed import COST_TOLERANCE, compute_cost, measure_cpu_time
from .problems.curve_families import DEVELOPMENT_FAMILIES, HELD_OUT_FAMILIES, generate_curves

SEED = 100
CURVE_COUNT = 10_000
#: The loop from the true parameters covers all curves of a held-out family, or else this many.
SAMPLE_SIZE = 2000
#: The loop from the common guess is slower, and covers this many.
COMMON_START_SAMPLE_SIZE = 500
SCALING_FAMILIES = "inversion recovery", "melting curve"
SCALING_COUNTS = 10, 1000, 1_000_000


def run_scipy_loop(family, ydata, starts):
    """Return the fitted parameters. A fit that raises an error keeps its start."""
    fits = np.array(np.broadcast_to(starts, (len(ydata), len(family.lower))))
    for y, fit in zip(ydata, fits, strict=True):
        with suppress(RuntimeError):
            fit[:] = optimize.curve_fit(family.model, family.x, y, fit)[0]
    return fits


def compute_costs(family, ydata, fits):
    with np.errstate(all="ignore"):
        pairs = zip(ydata, fits[: len(ydata)], strict=True)
        return np.array([compute_cost(family.model, family.x, y, fit) for y, fit in pairs])


def measure_family(family, parameters, ydata, p0, sample_size):
    """Return both times per curve, the costs that count as right, and the share that reach them.

    Half of SciPy's loop runs before `fit_curves` and half after it, in case the load changes.
    """
    first, second = np.array_split(np.arange(min(sample_size, len(ydata))), 2)
    before, time_before = measure_cpu_time(run_scipy_loop, family, ydata[first], parameters[first])
    result, own_time = measure_cpu_time(
        dyntunnel.fit_curves, family.model, family.x, ydata, p0, rng=SEED
    )
    after, time_after = measure_cpu_time(run_scipy_loop, family, ydata[second], parameters[second])
    sample = ydata[: len(first) + len(second)]
    targets = compute_costs(family, sample, np.vstack([before, after])) * (1 + COST_TOLERANCE)
    right_share = np.mean(compute_costs(family, sample, result.x) <= targets)
    return own_time / len(ydata), (time_before + time_after) / len(sample), targets, right_share


def build_family_row(name, family, sample_size):
    parameters, ydata, p0 = generate_curves(family, CURVE_COUNT, SEED)
    own_time, peer_time, targets, share = measure_family(family, parameters, ydata, p0, sample_size)
    sample = ydata[:COMMON_START_SAMPLE_SIZE]
    fits, common_time = measure_cpu_time(run_scipy_loop, family, sample, p0)
    common_share = np.mean(compute_costs(family, sample, fits) <= targets[: len(sample)])
    return [
        f"{name}, {len(family.x)} points",
        f"{1e6 * own_time:,.0f} µs; {share:.2%}",
        f"{1e6 * peer_time:,.0f} µs",
        f"{peer_time / own_time:.1f}",
        f"{1e6 * common_time / len(sample):,.0f} µs; {common_share:.0%}",
    ]


def build_scaling_row(name, count):
    family = HELD_OUT_FAMILIES[name]
    curves = generate_curves(family, count, SEED)
    own_time, peer_time, _, share = measure_family(family, *curves, SAMPLE_SIZE)
    times = f"{own_time * count:.3g} s; {share:.2%}", f"{peer_time * count:.3g} s"
    return [name, f"{count:,}", *times, f"{peer_time / own_time:.2g}"]


def print_report(_options):
    dyntunnel.fit_curves(np.multiply, [1, 2], [[1, 2]], [1])  # The imports are not timed.
    header = ["Model", "`fit_curves`: time; right", "SciPy from the truth", "Speedup"]
    for families, sample_size in (
        (HELD_OUT_FAMILIES, CURVE_COUNT),
        (DEVELOPMENT_FAMILIES, SAMPLE_SIZE),
    ):
        rows = (build_family_row(*item, sample_size) for item in families.items())
        print_table([*header, "SciPy from `p0`: time; right"], rows)
    rows = (build_scaling_row(name, count) for name in SCALING_FAMILIES for count in SCALING_COUNTS)
    print_table([header[0], "Curves", *header[1:]], rows)
