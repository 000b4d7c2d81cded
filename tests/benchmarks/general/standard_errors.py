"""Compare fitted parameters and their standard errors with NIST's certified values."""

import numpy as np

from ..tables import print_table
from .problems import nist
from .runner import benchmark_environment


def print_report(options):
    import dyntunnel

    def build_row(name):
        regression = nist.read_regression(options.nist / f"{name}.dat")
        with benchmark_environment():
            fits = [
                dyntunnel.least_squares(regression.residuals, x0, rng=0) for x0 in regression.starts
            ]
        certified = {"x": regression.parameters, "stderr": regression.standard_errors}
        relative_errors = (
            max(abs(fit[field] / expected - 1).max() for fit in fits)
            for field, expected in certified.items()
        )
        return [name, *(f"{-np.log10(error):.1f}" for error in relative_errors)]

    if options.nist:
        header = ["Regression", "Correct digits: parameters", "Correct digits: standard errors"]
        print_table(header, map(build_row, nist.list_regressions(options.nist)))
