"""Write the labeled rows and the centers as delimited text, Parquet or .xlsx."""
