"""The nearest-neighbour graph across chunks, and the graph term HᵀLH."""
