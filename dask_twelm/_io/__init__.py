"""Stores, archives and the places where they lie."""
