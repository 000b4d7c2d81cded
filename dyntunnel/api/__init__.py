"""The entry points for scalar objectives, and the validation of their arguments."""
