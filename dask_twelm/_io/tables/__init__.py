"""Parquet and CSV files, read and written a block at a time. Only `files` works without Arrow."""
