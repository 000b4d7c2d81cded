"""The optimization problem: the objective, its bounds and constraints, and their evaluation."""
