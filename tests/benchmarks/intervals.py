"""Compare `compute_profile_intervals` with lmfit and iminuit, and measure its coverage.

python -m tests.benchmarks.intervals [--parts fits likelihoods basins coverage] [--trials N]
"""

import argparse
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize, special, stats

import dyntunnel

from .tables import compute_geometric_mean, print_table

SEED_COUNT = 5
#: Two limits agree if they differ by less than this fraction of the interval's width.
AGREEMENT_TOLERANCE = 0.005


class Regression(NamedTuple):
    model: Callable
    t: np.ndarray
    truth: list[float]
    noise: float

    def simulate_residuals(self, seed):
        y = self.model(self.t, *self.truth)
        y = y + np.random.default_rng(seed).normal(0, self.noise, len(y))
        return lambda x: self.model(self.t, *x) - y


def gaussian(t, height, center, width):
    return height * np.exp(-(((t - center) / width) ** 2) / 2)


REGRESSIONS = {
    "line": Regression(lambda t, a, b: a * t + b, np.linspace(0, 10, 20), [2, 1], 1),
    "Michaelis-Menten": Regression(
        lambda t, v, k: v * t / (k + t), np.geomspace(0.02, 1.1, 12), [210, 0.07], 10
    ),
    "decay": Regression(
        lambda t, a, k, c: a * np.exp(-k * t) + c, np.linspace(0, 4, 25), [3, 0.8, 1], 0.2
    ),
    "peak": Regression(
        lambda t, a, m, w, c: gaussian(t, a, m, w) + c, np.linspace(0, 10, 60), [4, 5, 0.8, 1], 0.4
    ),
    "logistic": Regression(
        lambda t, a, m, w, c: a * special.expit((t - m) / w) + c,
        np.linspace(0, 10, 30),
        [5, 5, 1, 1],
        0.3,
    ),
    "damped wave": Regression(
        lambda t, a, k, f, phase: a * np.exp(-k * t) * np.sin(f * t + phase),
        np.linspace(0, 10, 100),
        [2, 0.3, 3, 0.5],
        0.2,
    ),
    "two decays": Regression(
        lambda t, a, s, b, u: a * np.exp(-t / s) + b * np.exp(-t / u),
        np.linspace(1, 10, 250),
        [3, 2, -5, 10],
        0.03,
    ),
    "two peaks": Regression(
        lambda t, *x: gaussian(t, *x[:3]) + gaussian(t, *x[3:6]) + x[6],
        np.linspace(0, 10, 120),
        [4, 3.5, 0.7, 2.5, 6, 0.9, 1],
        0.2,
    ),
}
#: The data end well before saturation, so the estimates are strongly skewed.
SATURATION = Regression(lambda t, v, k: v * t / (k + t), np.linspace(0.2, 2, 20), [10, 6], 0.35)


def build_likelihoods(seed):
    """Return the negative log-likelihood, the true parameters and the lower bounds of each."""
    rng = np.random.default_rng(seed)
    normal, gamma, weibull = rng.normal(3, 2, 15), rng.gamma(2, 3, 30), 5 * rng.weibull(1.5, 25)
    design = np.column_stack([np.ones(80), rng.normal(size=(80, 3))])
    signs = np.where(rng.random(80) < special.expit(design @ [0.5, 1, -1, 0]), 1, -1)
    t = np.linspace(0, 10, 40)
    counts = rng.poisson(gaussian(t, 12, 5, 0.8) + 3)

    def compute_normal_nll(x):
        return np.sum(np.log(x[1]) + ((normal - x[0]) / x[1]) ** 2 / 2)

    def compute_gamma_nll(x):
        terms = special.gammaln(x[0]) + x[0] * np.log(x[1]) - (x[0] - 1) * np.log(gamma)
        return np.sum(terms + gamma / x[1])

    def compute_weibull_nll(x):
        ratios = weibull / x[1]
        return np.sum(ratios ** x[0] - np.log(x[0] / x[1]) - (x[0] - 1) * np.log(ratios))

    def compute_logistic_nll(x):
        return -special.log_expit(signs * (design @ x)).sum()

    def compute_poisson_nll(x):
        rates = gaussian(t, *x[:3]) + x[3]
        return np.sum(rates - counts * np.log(rates))

    return {
        "normal": (compute_normal_nll, [3, 2], [-np.inf, 0]),
        "gamma": (compute_gamma_nll, [2, 3], [0, 0]),
        "Weibull": (compute_weibull_nll, [1.5, 5], [0, 0]),
        "logistic regression": (compute_logistic_nll, [0.5, 1, -1, 0], [-np.inf] * 4),
        "Poisson peak": (compute_poisson_nll, [12, 5, 0.8, 3], [0] * 4),
    }


class CallCounter:
    def __init__(self, function):
        self.function, self.count = function, 0

    def __call__(self, x):
        self.count += 1
        return self.function(np.asarray(x))


def run_dyntunnel(function, x, **options):
    counter = CallCounter(function)
    return dyntunnel.compute_profile_intervals(counter, x, **options), counter.count


def run_lmfit(residuals, x):
    """Request one level only, and count no call of the preceding fit."""
    import lmfit

    counter = CallCounter(residuals)
    parameters = lmfit.create_params(**{f"x{index}": value for index, value in enumerate(x)})
    minimizer = lmfit.Minimizer(lambda p: counter([*p.valuesdict().values()]), parameters)
    result = minimizer.leastsq()
    counter.count = 0
    limits = lmfit.conf_interval(minimizer, result, sigmas=[0.95])
    return np.array([[rows[0][1], rows[-1][1]] for rows in limits.values()]), counter.count


def run_minos(function, x, lower):
    """Count no call of the preceding MIGRAD and HESSE."""
    from iminuit import Minuit

    counter = CallCounter(function)
    minuit = Minuit(counter, x)
    minuit.errordef, minuit.limits = Minuit.LIKELIHOOD, [(bound, np.inf) for bound in lower]
    minuit.migrad().hesse()
    counter.count = 0
    errors = [[error.lower, error.upper] for error in minuit.minos(cl=0.95).merrors.values()]
    return np.array(minuit.values)[:, None] + errors, counter.count


def summarize_runs(runs):
    """Each run has the peer's limits and calls, followed by ours for each effort."""
    differences = np.concatenate(
        [
            (abs(ours[0] - peer[0]) / np.ptp(ours[0], axis=1)[:, None]).ravel()
            for peer, ours, *_ in runs
        ]
    )
    calls = [
        compute_geometric_mean([count for _, count in column]) for column in zip(*runs, strict=True)
    ]
    agreeing = f"{np.sum(differences < AGREEMENT_TOLERANCE)} of {len(differences)}"
    cells = [agreeing, f"{np.nanmax(differences):.0e}", *(f"{count:,.0f}" for count in calls)]
    return [*cells, f"{calls[1] / calls[0]:.2f}"]


def print_comparison(peer, runs_by_model):
    header = ["Model", "Limits that agree", "Largest difference", f"Calls: {peer}", "default"]
    rows = ([name, *summarize_runs(runs)] for name, runs in runs_by_model)
    print_table([*header, "`quick`", f"Default / {peer}"], rows)


def compare_fits(_):
    def run_seed(regression, seed):
        residuals = regression.simulate_residuals(seed)
        x = optimize.least_squares(residuals, regression.truth).x
        ours = (run_dyntunnel(residuals, x, effort=effort) for effort in ("normal", "quick"))
        return run_lmfit(residuals, x), *ours

    print_comparison(
        "lmfit",
        (
            (name, [run_seed(regression, seed) for seed in range(SEED_COUNT)])
            for name, regression in REGRESSIONS.items()
        ),
    )


def compare_likelihoods(_):
    def run_seed(name, seed):
        function, truth, lower = build_likelihoods(seed)[name]
        bounds = optimize.Bounds(lower, np.inf)
        x = optimize.minimize(function, truth, method="Nelder-Mead", bounds=bounds).x
        ours = (run_dyntunnel(function, x, bounds=bounds, effort=e) for e in ("normal", "quick"))
        return run_minos(function, x, lower), *ours

    print_comparison(
        "MINOS",
        ((name, [run_seed(name, s) for s in range(SEED_COUNT)]) for name in build_likelihoods(0)),
    )


def compare_basins(_):
    """Fit a weak peak, whose exact interval of the center follows from a grid."""
    t, centers = np.linspace(0, 20, 60), np.linspace(0, 20, 4001)
    shapes = gaussian(t, 1, centers[:, None], 0.6)
    regression = Regression(lambda t, a, m: gaussian(t, a, m, 0.6), t, [1.5, 8], 1)
    bounds, outcomes = ([0, 0], [np.inf, 20]), []
    for seed in range(30):
        residuals = regression.simulate_residuals(seed)
        y = -residuals([0, 0])
        heights = np.maximum(shapes @ y, 0) / np.vecdot(shapes, shapes)
        sums = np.sum((heights[:, None] * shapes - y) ** 2, axis=1)
        inside = centers[sums <= sums.min() * (1 + stats.f.ppf(0.95, 1, 58) / 58)]
        x = [heights[sums.argmin()], centers[sums.argmin()]]
        runs = [
            run_dyntunnel(residuals, x, bounds=bounds, effort=effort)
            for effort in ("quick", "normal")
        ]
        outcomes.append([(abs(ends[1] - inside[[0, -1]]).max() < 0.02, n) for ends, n in runs])
    rows = zip(("`quick`", "default"), np.swapaxes(outcomes, 0, 1), strict=True)
    print_table(
        ["Effort", "Exact intervals", "Calls"],
        (
            [name, f"{r[:, 0].sum()} of {len(r)}", f"{compute_geometric_mean(r[:, 1]):,.0f}"]
            for name, r in rows
        ),
    )


def simulate_coverage(trial_count, effort="normal"):
    """Return the coverage of each parameter of `SATURATION`: by profile, and by covariance."""
    truth, bounds, hits = np.array(SATURATION.truth), (0, 1e4), []
    degrees_of_freedom = len(SATURATION.t) - len(truth)
    quantile = stats.t.ppf(0.975, degrees_of_freedom)
    for seed in range(trial_count):
        residuals = SATURATION.simulate_residuals(seed)
        fit = optimize.least_squares(residuals, truth, bounds=bounds)
        lower, upper = dyntunnel.compute_profile_intervals(
            residuals, fit.x, bounds=bounds, effort=effort
        ).T
        variances = np.sum(np.linalg.pinv(fit.jac) ** 2, axis=1) * 2 * fit.cost / degrees_of_freedom
        is_covered = abs(fit.x - truth) <= quantile * np.sqrt(variances)
        hits.append([(lower <= truth) & (truth <= upper), is_covered])
    return np.mean(hits, axis=0)


def measure_coverage(options):
    rows = zip(("profile", "covariance"), simulate_coverage(options.trials), strict=True)
    print_table(["Interval", "v", "k"], ([name, *map("{:.1%}".format, row)] for name, row in rows))


PARTS = {
    "fits": compare_fits,
    "likelihoods": compare_likelihoods,
    "basins": compare_basins,
    "coverage": measure_coverage,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--trials", type=int, default=1000, help="of the coverage simulation")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for part in arguments.parts:
        PARTS[part](arguments)
