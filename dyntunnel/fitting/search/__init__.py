"""The global search for the best fit: its goal and its escapes."""
