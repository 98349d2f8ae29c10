"""From passes over H to planes."""
