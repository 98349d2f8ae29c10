"""Metrics from sums that merge across blocks, so that one pass in bounded memory gives them."""
