"""Choosing settings, and calibrating probabilities, from the training data."""
