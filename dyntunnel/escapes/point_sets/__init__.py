"""Escapes for variables that form a set of points, such as the atoms of a cluster."""
