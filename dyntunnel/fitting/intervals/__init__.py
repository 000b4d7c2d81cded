"""Confidence intervals and bands: profile intervals, the observed information, the delta method."""
