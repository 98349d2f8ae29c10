"""What is asked of a fitted model: its metrics, rows to label, and suspect labels."""
