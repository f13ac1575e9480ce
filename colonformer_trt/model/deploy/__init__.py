"""Exact rewrites of the trained model for inference."""
