"""Writes policies as ONNX graphs."""
