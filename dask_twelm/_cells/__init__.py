"""Small machines that correct the planes of a global model, each in one cell of rows."""
