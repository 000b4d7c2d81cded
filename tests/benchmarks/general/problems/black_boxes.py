"""Problems that few solvers solve to optimality: engineering, trajectories and CEC 2017."""

import numpy as np

from ..case import Case

#: Problem numbers in CEC 2011. The remaining problems of both collections are held out from tuning.
CEC_2011_NUMBERS = {
    "FM sound": 1,
    "Tersoff potential": 6,
    "transmission pricing": 9,
    "antenna array": 10,
    "dynamic dispatch": 12,
    "dispatch, 6 units": 13,
    "dispatch, 40 units": 16,
    "dispatch, 140 units": 17,
    "hydrothermal schedule": 19,
    "Messenger": 21,
}
REAL_WORLD_NAMES = [*CEC_2011_NUMBERS, "Cassini 1", "Tandem"]
REAL_WORLD_BUDGET = 50_000
#: Earth, Venus, Earth, Earth, Saturn: the best known of the 24 flyby sequences.
TANDEM_SEQUENCE = 5
#: The organizers withdrew f2 as numerically unstable.
CEC_2017_NAMES = [f"f{number}" for number in range(1, 31) if number != 2]


def make_real_world_case(name, _seed):
    from fcmaes import astro
    from minionpy import CEC2011Functions

    if name in CEC_2011_NUMBERS:
        return _wrap_minion_problem(CEC2011Functions(CEC_2011_NUMBERS[name]), REAL_WORLD_BUDGET)
    mission = astro.Tandem(TANDEM_SEQUENCE) if name == "Tandem" else astro.Cassini1()
    return Case(mission.fun, mission.bounds.lb, mission.bounds.ub, REAL_WORLD_BUDGET)


def make_cec_2017_case(dimension, name, _seed):
    from minionpy import CEC2017Functions

    return _wrap_minion_problem(CEC2017Functions(int(name[1:]), dimension), 5000 * dimension)


def _wrap_minion_problem(problem, budget):
    lower, upper = np.array(problem.bounds, dtype=float).T
    return Case(lambda x: problem([x.tolist()])[0], lower, upper, budget)
