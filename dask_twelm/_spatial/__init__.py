"""Ways to divide points in space among cells."""
