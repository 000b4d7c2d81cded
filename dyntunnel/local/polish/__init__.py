"""Polishing: a slower, scale-adaptive descent that confirms the best minimum."""
