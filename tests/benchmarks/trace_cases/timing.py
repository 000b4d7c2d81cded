"""Cases with cheap objectives, for measuring the framework's CPU time per evaluation."""

import time
from functools import wraps

import dyntunnel

from . import fitting, objectives
from .minimization import HALF_SPACE, MIXED_BOUNDS, make_minimize_case, run_search
from .objectives import rastrigin, rastrigin_gradient
from .recorder import Recorder, make_case


class FunctionTimer(Recorder):
    """Sums the CPU time of the wrapped functions, instead of recording their arguments."""

    duration = 0.0

    def wrap_function(self, function, label="fun"):
        @wraps(function)
        def call_function(*arguments):
            start_time = time.process_time()
            value = function(*arguments)
            self.duration += time.process_time() - start_time
            return value

        return call_function


SINE_DATA = fitting.generate_data(fitting.sine, (3, 7, 1))
CASES = {
    "black box, 2 variables": make_minimize_case(rastrigin, 2, 3000),
    "black box, 10 variables": make_minimize_case(rastrigin, 10, 5000),
    "gradient": make_minimize_case(rastrigin, 20, 2000, jac=rastrigin_gradient),
    "constraints": make_minimize_case(rastrigin, 4, 2000, constraints=HALF_SPACE),
    "integers": make_minimize_case(rastrigin, MIXED_BOUNDS, 2000),
    "Search": make_minimize_case(rastrigin, 4, 2000, entry=run_search),
    "vectorized": make_minimize_case(objectives.rastrigin_vectorized, 20, 8000, vectorized=True),
    "fit": make_case(
        dyntunnel.least_squares,
        lambda x: fitting.sine(fitting.TIMES, *x) - SINE_DATA,
        [1, 1, 1],
        max_evals=2000,
    ),
}
