"""The user's objective, constraints and derivatives, and the code that calls them."""
