"""Adapters for other optimization frameworks."""
