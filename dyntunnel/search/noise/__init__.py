"""Detection of noise in the objective, and optimization in its presence."""
