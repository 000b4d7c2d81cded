"""Mixed-integer problems: discretized BBOB, engineering designs and knapsacks."""

from dataclasses import replace

import numpy as np
from scipy.optimize import LinearConstraint, milp

from ..case import NONBINDING_BUDGET, Case
from .known_minima import make_bbob_case

NO_EQUALITIES = np.empty(0)


def make_mixed_bbob_case(dimension, name, seed):
    """Put 80% of the variables on grids of 2, 4, 8 and 16 levels that contain the minimizer."""
    case = make_bbob_case(dimension, name, seed)
    function, minimizer = case.function, np.array(case.function.optimum.x)
    level_counts = np.repeat([2, 4, 8, 16, 0], dimension // 5)
    is_integer = level_counts > 0
    spacing = np.where(is_integer, 8 / (level_counts + 1), 1)
    optimal_level = np.clip(np.rint((minimizer + 4) / spacing - 1), 0, level_counts - 1)
    origin = np.where(is_integer, minimizer - optimal_level * spacing, 0)
    return replace(
        case,
        function=lambda x: function(origin + spacing * x),
        lower=np.where(is_integer, 0, case.lower),
        upper=np.where(is_integer, level_counts - 1, case.upper),
        integrality=is_integer,
    )


def evaluate_pressure_vessel(x):
    """x[0] and x[1] are the thicknesses of the shell and the heads, in sixteenths of an inch."""
    shell, head, radius, length = x[0] / 16, x[1] / 16, x[2], x[3]
    material_cost = 0.6224 * shell * radius * length + 1.7781 * head * radius**2
    welding_cost = 3.1661 * shell**2 * length + 19.84 * shell**2 * radius
    volume = np.pi * radius**2 * (length + 4 / 3 * radius)
    g = [0.0193 * radius - shell, 0.00954 * radius - head, 1 - volume / 1_296_000]
    return material_cost + welding_cost, np.array(g), NO_EQUALITIES


def evaluate_speed_reducer(x):
    face_width, module, tooth_count, length1, length2, diameter1, diameter2 = x
    tooth_polynomial = 3.3333 * tooth_count**2 + 14.9334 * tooth_count - 43.0934
    weight = (
        0.7854 * face_width * module**2 * tooth_polynomial
        - 1.508 * face_width * (diameter1**2 + diameter2**2)
        + 7.4777 * (diameter1**3 + diameter2**3)
        + 0.7854 * (length1 * diameter1**2 + length2 * diameter2**2)
    )
    pitch_diameter = module * tooth_count
    utilizations = [
        27 / (face_width * module * pitch_diameter),
        397.5 / (face_width * pitch_diameter**2),
        1.93 * length1**3 / (pitch_diameter * diameter1**4),
        1.93 * length2**3 / (pitch_diameter * diameter2**4),
        np.sqrt((745 * length1 / pitch_diameter) ** 2 + 16.9e6) / (110 * diameter1**3),
        np.sqrt((745 * length2 / pitch_diameter) ** 2 + 157.5e6) / (85 * diameter2**3),
        pitch_diameter / 40,
        5 * module / face_width,
        face_width / (12 * module),
        (1.5 * diameter1 + 1.9) / length1,
        (1.1 * diameter2 + 1.9) / length2,
    ]
    return weight, np.array(utilizations) - 1, NO_EQUALITIES


def evaluate_gear_train(tooth_counts):
    a, b, c, d = tooth_counts
    return (1 / 6.931 - a * b / (c * d)) ** 2


# fmt: off
SECTION_AREAS = np.array([
    1.62, 1.8, 1.99, 2.13, 2.38, 2.62, 2.63, 2.88, 2.93, 3.09, 3.13, 3.38, 3.47, 3.55, 3.63, 3.84,
    3.87, 3.88, 4.18, 4.22, 4.49, 4.59, 4.8, 4.97, 5.12, 5.74, 7.22, 7.97, 11.5, 13.5, 13.9, 14.2,
    15.5, 16, 16.9, 18.8, 19.9, 22, 22.9, 26.5, 30, 33.5,
])
# fmt: on
#: Node coordinates in inches. The last two nodes are fixed supports.
NODES = 360 * np.array([[2, 1], [2, 0], [1, 1], [1, 0], [0, 1], [0, 0]])
BARS = [(2, 4), (0, 2), (3, 5), (1, 3), (2, 3), (0, 1), (3, 4), (2, 5), (1, 2), (0, 3)]
INCIDENCE = np.array([np.eye(6)[i] - np.eye(6)[j] for i, j in BARS])
BAR_VECTORS = INCIDENCE @ NODES
BAR_LENGTHS = np.linalg.norm(BAR_VECTORS, axis=1)
#: The strain-displacement matrix, of shape (bars, free degrees of freedom).
STRAIN_MATRIX = (INCIDENCE[:, :4, None] * BAR_VECTORS[:, None]).reshape(10, 8) / (
    BAR_LENGTHS[:, None] ** 2
)
LOADS_KIPS, MODULUS_KSI = np.array([0, 0, 0, -100, 0, 0, 0, -100]), 1e4


def evaluate_ten_bar_truss(section_indices):
    """Minimize weight, with stresses up to 25 ksi and displacements up to 2 inches."""
    volumes = SECTION_AREAS[section_indices.astype(int)] * BAR_LENGTHS
    stiffness = MODULUS_KSI * STRAIN_MATRIX.T * volumes @ STRAIN_MATRIX
    displacements = np.linalg.solve(stiffness, LOADS_KIPS)
    utilizations = np.append(MODULUS_KSI * STRAIN_MATRIX @ displacements / 25, displacements / 2)
    return 0.1 * volumes.sum(), abs(utilizations) - 1, NO_EQUALITIES


#: name: (function, bounds, indices of the integer variables, best known value)
DESIGNS = {
    "pressure vessel": (
        evaluate_pressure_vessel,
        [(1, 99)] * 2 + [(10, 200)] * 2,
        [0, 1],
        6059.714335,
    ),
    "speed reducer": (
        evaluate_speed_reducer,
        [(2.6, 3.6), (0.7, 0.8), (17, 28), (7.3, 8.3), (7.3, 8.3), (2.9, 3.9), (5, 5.5)],
        [2],
        2994.471066,
    ),
    "gear train": (evaluate_gear_train, [(12, 60)] * 4, range(4), 2.700857e-12),
    "ten-bar truss": (
        evaluate_ten_bar_truss,
        [(0, len(SECTION_AREAS) - 1)] * 10,
        range(10),
        5490.737892,
    ),
}


def make_design_case(name, _seed):
    function, bounds, integer_indices, best_known = DESIGNS[name]
    lower, upper = np.array(bounds, dtype=float).T
    output_kind = "value" if function is evaluate_gear_train else "constraints"
    target, is_integer = best_known * (1 + 1e-5), np.isin(range(len(bounds)), integer_indices)
    return Case(
        function, lower, upper, NONBINDING_BUDGET, target, output_kind, integrality=is_integer
    )


#: name: (items, constraints, the bound on how far an item's profit exceeds its mean weight)
KNAPSACKS = {
    "30 items": (30, 1, 100),
    "50 items, profit correlated with weight": (50, 1, 10),
    "30 items, 3 constraints": (30, 3, 50),
    "40 items, 5 constraints": (40, 5, 50),
}


def make_knapsack_case(name, seed):
    """Each seed gives another instance. Each capacity is half of the total weight."""
    item_count, constraint_count, profit_spread = KNAPSACKS[name]
    rng = np.random.default_rng([seed, 1])
    weights = rng.integers(10, 100, (constraint_count, item_count))
    profits = weights.sum(axis=0) // constraint_count + rng.integers(profit_spread, size=item_count)
    capacities, is_integer = weights.sum(axis=1) // 2, np.ones(item_count, bool)
    optimum = milp(
        -profits,
        integrality=is_integer,
        bounds=(0, 1),
        constraints=LinearConstraint(weights, ub=capacities),
        options={"mip_rel_gap": 0},
    )

    def evaluate(x):
        return -profits @ x, weights @ x - capacities, NO_EQUALITIES

    lower, upper, target = np.zeros(item_count), np.ones(item_count), optimum.fun + 0.5
    return Case(
        evaluate, lower, upper, NONBINDING_BUDGET, target, "constraints", integrality=is_integer
    )
