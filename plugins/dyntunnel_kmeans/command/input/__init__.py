"""Read a table and select the rows and columns to cluster."""
