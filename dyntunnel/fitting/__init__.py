"""Global least-squares fitting: the entry points, their solvers and the covariance of a fit."""
