"""Residual-valued objectives: their loss, evaluation, storage and Jacobian."""
