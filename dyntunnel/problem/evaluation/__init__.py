"""The evaluator, through which every evaluation passes, and the state that it updates."""
