"""The search space: bounds, variable types, and the map to unit coordinates."""
