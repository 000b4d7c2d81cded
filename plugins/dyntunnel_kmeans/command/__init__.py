"""``dyntunnel kmeans``: cluster the rows of a file."""
