"""Training and the paper's experiments."""
