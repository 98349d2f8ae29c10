"""Blocks of rows, and what is computed from them in memory. Nothing here knows Dask."""
