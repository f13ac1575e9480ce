"""Passes over ONNX graphs. Nothing here imports torch."""
