"""Local least-squares solvers."""
