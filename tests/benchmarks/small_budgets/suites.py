"""The suites, each split into development and held-out problems."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ..general.problems import known_minima
from .problems import calibration, held_out, tuning
from .task import Range, Task

EVALUATIONS_PER_VARIABLE = 20
#: Seeds cycle through this many instances, so that any seed is comparable with the peers' runs.
INSTANCE_COUNT = 5
BBOB_DIMENSION = 5
BBOB_NAMES = ["f1", "f2", "f3", "f7", "f8", "f10", "f12", "f15", "f20", "f21"]
#: Each name's dimension; None is the function's own.
CLASSIC_DIMENSIONS = {
    "Ackley01": 6,
    "Branin01": None,
    "Hartmann6": None,
    "Rastrigin": None,
    "Schwefel26": None,
    "Shekel05": None,
    "StyblinskiTang": 6,
}
CEC_2006_NAMES = ["g4", "g6", "g9", "g24"]

GENERAL_PEERS = ["random", "TPE", "GP"]
UNCONSTRAINED_PEERS = [*GENERAL_PEERS, "COBYQA", "lq-CMA", "PyBADS"]


class Suite(NamedTuple):
    #: Maps a problem's name and a seed to a `Task`.
    make_task: Callable
    development_names: list[str]
    held_out_names: list[str]
    peers: list[str]
    modes: tuple[str, ...] = ("serial",)


def get_tuning_task(name, _seed):
    return (tuning.TASKS | calibration.TASKS | held_out.TASKS)[name]


def make_classic_case(name, seed):
    dimension = (CLASSIC_DIMENSIONS | held_out.CLASSIC_DIMENSIONS)[name]
    return known_minima.make_classic_case(dimension, name, seed)


def make_continuous_task(make_case, name, seed):
    """Convert a `Case` of the general benchmark."""
    case = make_case(name, seed % INSTANCE_COUNT)
    variables = {f"x{index}": Range(*pair) for index, pair in enumerate(case.bounds.tolist())}
    is_constrained = case.output_kind == "constraints"

    def evaluate(**point):
        output = case.function(np.array([point[name] for name in variables]))
        return output[:2] if is_constrained else output

    return Task(
        evaluate,
        variables,
        budget=EVALUATIONS_PER_VARIABLE * len(variables),
        constraint_count=len(case.function(case.upper)[1]) if is_constrained else 0,
        target=case.target,
    )


SUITES = {
    "tuning": Suite(
        get_tuning_task,
        [*tuning.TASKS, *calibration.TASKS],
        list(held_out.TASKS),
        [*GENERAL_PEERS, "log GP"],
        ("serial", "batch"),
    ),
    "bbob": Suite(
        partial(make_continuous_task, partial(known_minima.make_bbob_case, BBOB_DIMENSION)),
        BBOB_NAMES,
        held_out.BBOB_NAMES,
        UNCONSTRAINED_PEERS,
    ),
    "classics": Suite(
        partial(make_continuous_task, make_classic_case),
        list(CLASSIC_DIMENSIONS),
        list(held_out.CLASSIC_DIMENSIONS),
        UNCONSTRAINED_PEERS,
    ),
    "cec2006": Suite(
        partial(make_continuous_task, known_minima.make_cec_2006_case),
        CEC_2006_NAMES,
        held_out.CEC_2006_NAMES,
        # PyBADS and lq-CMA do not model constraints that only an evaluation reveals.
        [*GENERAL_PEERS, "COBYQA"],
    ),
}
