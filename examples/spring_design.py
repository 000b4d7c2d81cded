"""Constrained design: minimize the weight of a coil spring that must support a load."""

from scipy.optimize import NonlinearConstraint

import dyntunnel


def compute_weight(x):
    wire_diameter, coil_diameter, turns = x
    return (turns + 2) * coil_diameter * wire_diameter**2


def compute_utilizations(x):
    """Return each constrained quantity as a fraction of its limit."""
    wire_diameter, coil_diameter, turns = x
    spring_index = coil_diameter / wire_diameter
    stiffness = 71785 * wire_diameter**4 / (coil_diameter**3 * turns)
    stress_factor = (4 * spring_index**2 - spring_index) / (12566 * (spring_index - 1)) + 1 / 5108
    shear_stress = stress_factor / wire_diameter**2
    surge_period = coil_diameter**2 * turns / (140.45 * wire_diameter)
    outer_diameter = (wire_diameter + coil_diameter) / 1.5
    return [stiffness, shear_stress, surge_period, outer_diameter]


result = dyntunnel.minimize(
    compute_weight,
    bounds=[(0.05, 0.2), (0.25, 1.3), (2, 15)],
    constraints=NonlinearConstraint(compute_utilizations, 0, 1),
    rng=0,
)

print("wire diameter {:.5f}, coil diameter {:.5f}, turns {:.3f}".format(*result.x))
print(f"weight {result.fun:.6f}, maximum constraint violation {result.maxcv:.0e}")
