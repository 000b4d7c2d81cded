"""Descent over integer and categorical variables."""
