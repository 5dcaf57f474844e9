"""Plays ONNX policies, ours and Unity's, with ONNX Runtime alone."""
