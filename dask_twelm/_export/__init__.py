"""Fitted models as ONNX graphs, which predict without this library."""
