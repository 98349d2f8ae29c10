"""Zarr stores and archives, on any file system."""
