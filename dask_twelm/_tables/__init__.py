"""From the user's frames and arrays to plain numbers."""
