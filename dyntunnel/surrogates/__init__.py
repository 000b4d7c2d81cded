"""Regression models of the objective, fitted to evaluated points."""
