"""Mixed-variable design: the cheapest shelf that supports its load, from a catalog of parts."""

import dyntunnel

# Elastic modulus in MPa, strength in MPa, and price per cubic meter.
MATERIALS = {
    "chipboard": (2_500, 4, 500),
    "pine": (9_000, 11, 950),
    "oak": (12_000, 18, 2_900),
    "glass": (70_000, 20, 9_000),
}
LENGTH, LOAD, BRACKET_PRICE = 3_600, 0.9, 7.5  # LENGTH is in mm, and LOAD in N/mm.
BOUNDS = {
    "material": dyntunnel.Choice(MATERIALS),
    "thickness": dyntunnel.Choice([8, 12, 15, 18, 22, 28, 40]),
    "brackets": dyntunnel.Integer(2, 12),
    "depth": (250, 400),
}


def compute_price(shelf):
    volume = LENGTH * shelf["depth"] * shelf["thickness"] / 1e9
    return volume * MATERIALS[shelf["material"]][2] + BRACKET_PRICE * shelf["brackets"]


def compute_margins(shelf):
    """Stress must not exceed the strength, and deflection between brackets must not exceed 2 mm."""
    modulus, strength, _ = MATERIALS[shelf["material"]]
    span, depth, thickness = LENGTH / (shelf["brackets"] - 1), shelf["depth"], shelf["thickness"]
    stress = 0.75 * LOAD * span**2 / (depth * thickness**2)
    deflection = 5 / 32 * LOAD * span**4 / (modulus * depth * thickness**3)
    return [1 - stress / strength, 1 - deflection / 2]


result = dyntunnel.minimize(
    compute_price, bounds=BOUNDS, constraints={"type": "ineq", "fun": compute_margins}, rng=0
)
shelf = result.x
print(f"{shelf['material']}, {shelf['thickness']} x {shelf['depth']:.0f} mm", end=", ")
print(f"on {shelf['brackets']} brackets: {result.fun:.2f}")
