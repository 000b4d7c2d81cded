"""An objective plugin with a custom escape: the Thomson problem of point charges on a sphere."""

import numpy as np

import dyntunnel


def project_to_sphere(points):
    return points / np.linalg.norm(points, axis=1, keepdims=True)


@dyntunnel.register_objective("thomson")
class Thomson(dyntunnel.Objective):
    """The Coulomb energy of unit charges. Each row of x is the direction of one charge."""

    escape = ("twist", "yao")
    scale = 4.0

    def __init__(self, charge_count):
        self.charge_count = charge_count
        self.blocks = np.arange(3 * charge_count).reshape(charge_count, 3)

    def start(self, rng):
        return project_to_sphere(rng.normal(size=(self.charge_count, 3)))

    def value(self, x):
        _, distances = self._compute_separations(x)
        return np.sum(1 / distances) / 2

    def gradient(self, x):
        offsets, distances = self._compute_separations(x)
        gradient = -np.sum(offsets / distances[..., None] ** 3, axis=1)
        normals = project_to_sphere(x)
        radial_components = np.sum(gradient * normals, axis=1, keepdims=True)
        return (gradient - radial_components * normals) / np.linalg.norm(x, axis=1, keepdims=True)

    def _compute_separations(self, x):
        """Return pairwise offsets and distances. An infinite diagonal removes self-interaction."""
        points = project_to_sphere(x)
        offsets, diagonal = points[:, None] - points, np.diag(np.full(self.charge_count, np.inf))
        return offsets, np.linalg.norm(offsets, axis=2) + diagonal


@dyntunnel.register_escape("twist")
def rotate_hemisphere(problem, minima):
    """Rotate the charges of a random hemisphere about its axis by a random angle."""
    points = project_to_sphere(minima.best.x)
    axis = project_to_sphere(problem.rng.normal(size=(1, 3)))[0]
    angle = problem.rng.uniform(0, np.pi)
    projections = (points @ axis)[:, None]
    axial = projections * axis
    transverse = np.cos(angle) * (points - axial) + np.sin(angle) * np.cross(axis, points)
    return np.where(projections > 0, axial + transverse, points)


result = dyntunnel.minimize(dyntunnel.get_objective("thomson")(32), effort="quick", rng=0)
print(f"32 charges: energy {result.fun:.6f} after {result.nit} descents")
