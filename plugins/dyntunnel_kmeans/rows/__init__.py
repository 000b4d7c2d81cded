"""Blockwise access to the data, whether it is in memory, in a mapped file or in a Dask array."""
