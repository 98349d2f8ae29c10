"""Decide on a sample, then fit all rows. Start at `fit`."""
