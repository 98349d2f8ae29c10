"""Scaling and hidden layers: from X to H."""
