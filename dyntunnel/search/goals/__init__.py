"""What a search looks for: the global minimum, or all local minima."""
